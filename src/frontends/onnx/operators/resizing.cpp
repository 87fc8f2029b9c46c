// Resize. Its usual forms are resize2d, and any other gathers along one axis after another.
#include <cmath>

#include "src/frontends/onnx/operators/operator.hpp"

namespace shapejit::onnx {
namespace {

std::string transformation_of(const Node& node) {
  return node.text("coordinate_transformation_mode", "half_pixel");
}

/// Its positions are computed in f32, as ONNX Runtime's are, so that both pick the same pixels.
struct ResizedAxis {
  bool changes() const { return scale != 1; }
  float from() const { return static_cast<float>(inputs); }
  float to() const { return static_cast<float>(outputs); }

  float position_of(int64_t index, const std::string& transformation) const {
    const auto output = static_cast<float>(index);
    if (transformation == "asymmetric") return output / scale;
    if (transformation == "align_corners")
      return outputs == 1 ? 0 : output * (from() - 1) / (to() - 1);
    if (transformation == "pytorch_half_pixel" && outputs == 1) return 0;
    return (output + 0.5F) / scale - 0.5F;
  }

  Shape nearest(const Node& node) const {
    constexpr double kHalf = 0.5 + 1e-6;  // A tie may have been rounded away.
    const std::string rounding = node.text("nearest_mode", "round_prefer_floor");
    Shape indices(outputs);
    for (int64_t i = 0; i < outputs; ++i) {
      const double position = position_of(i, transformation_of(node));
      const double pixel = rounding == "floor"               ? std::floor(position)
                           : rounding == "ceil"              ? std::ceil(position)
                           : rounding == "round_prefer_ceil" ? std::floor(position + kHalf)
                                                             : std::ceil(position - kHalf);
      indices[i] = std::clamp<int64_t>(static_cast<int64_t>(pixel), 0, inputs - 1);
    }
    return indices;
  }

  /// Whether resize2d reads the same pixels.
  bool is_usual(const Node& node) const {
    const std::string transformation = transformation_of(node);
    if (std::max(inputs, outputs) > 1 << 23) return false;
    if (!changes()) return true;
    if (node.text("mode", "nearest") == "linear") {
      return transformation == "align_corners" ||
             (transformation != "asymmetric" && outputs > 1 && scale == to() / from());
    }
    for (float output = 0; const int64_t index : nearest(node)) {
      if (index != std::min(static_cast<int64_t>(output++ * (from() / to())), inputs - 1))
        return false;
    }
    return true;
  }

  int64_t inputs, outputs = inputs;
  float scale = 1;
};

std::vector<ResizedAxis> axes_of(const Visit& v) {
  std::vector<ResizedAxis> all;
  for (const int64_t extent : v[0].shape) all.push_back({extent});
  const bool has_sizes = v.node.has_input(3) && !v[3].is_empty();
  const Numbers given = v[has_sizes ? 3 : 2].numbers();
  const Shape axes = v.node.get("axes", axes_between(0, all.size()));
  require<InvalidArgument>(given.size() == axes.size(), "", "expected {} sizes or scales, got {}",
                           axes.size(), given.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    ResizedAxis& axis = all[checked_axis(axes[i], all.size())];
    const auto number = static_cast<float>(given[i]);
    const Number size = has_sizes ? given[i] : number * axis.from();
    require<InvalidArgument>(size >= 0 && size <= kMaxExtent && (axis.inputs > 0 || size == 0), "",
                             "an extent of {} cannot become {}", axis.inputs, size);
    axis.outputs = static_cast<int64_t>(size);
    if (axis.inputs > 0) axis.scale = has_sizes ? axis.to() / axis.from() : number;
  }
  return all;
}

Tensor interpolated(const Visit& v, const Tensor& x, std::size_t axis, const ResizedAxis& along) {
  Shape below;
  Shape above;
  Numbers shares;
  for (int64_t i = 0; i < along.outputs; ++i) {
    const float position =
        std::clamp(along.position_of(i, transformation_of(v.node)), 0.0F, along.from() - 1);
    below.push_back(static_cast<int64_t>(position));
    above.push_back(std::min(below.back() + 1, along.inputs - 1));
    shares.push_back(position - std::floor(position));
  }
  const Tensor lower = v.out.gathered(x, axis, known_indices(below));
  const Tensor upper = v.out.gathered(x, axis, known_indices(above));
  return v.out.computed(
      x.type, {"{0} * (1 - {2}) + {1} * {2}"},
      {lower, upper, known_tensor(Type::f32, shape_along(lower.shape, axis), shares)});
}

Tensors resize(const Visit& v) {
  const std::vector<ResizedAxis> axes = axes_of(v);
  Shape shape;
  for (const ResizedAxis& axis : axes) shape.push_back(axis.outputs);
  if (shape == v[0].shape) return {v[0]};
  if (count_of(shape) == 0) return {{v[0].type, shape}};
  const bool is_linear = v.node.text("mode", "nearest") == "linear";
  if (axes.size() == 4 && !axes[0].changes() && !axes[1].changes() && axes[2].is_usual(v.node) &&
      axes[3].is_usual(v.node)) {
    const bool aligns_corners = is_linear && transformation_of(v.node) == "align_corners";
    return {v.out.add(
        v[0].type, shape, "resize2d",
        fmt::format("x={} size={}x{} mode={} align_corners={:d}", v.out.name_of(v[0]), shape[2],
                    shape[3], is_linear ? "bilinear" : "nearest", aligns_corners))};
  }
  Tensor x = v[0];
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    if (!axes[axis].changes()) continue;
    x = is_linear ? interpolated(v, x, axis, axes[axis])
                  : v.out.gathered(x, axis, known_indices(axes[axis].nearest(v.node)));
  }
  return {x};
}

void check_resize(const Node& node) {
  const std::string transformation = transformation_of(node);
  leave_unless(node.version >= 11, "it is of opset 10");
  leave_unless(node.text("mode", "nearest") != "cubic", "it is cubic");
  leave_unless(node.integer("antialias", 0) + node.integer("exclude_outside", 0) == 0,
               "it has antialias or exclude_outside");
  leave_unless(node.text("keep_aspect_ratio_policy", "stretch") == "stretch",
               "it keeps the aspect ratio");
  leave_unless(transformation.ends_with("half_pixel") || transformation == "asymmetric" ||
                   transformation == "align_corners",
               "its positions are " + transformation);
}

}  // namespace

Operators resizing_operators() {
  return {{"Resize",
           resize,
           "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
           "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
           Operator::Takes::floats,
           Operator::Work::light,
           {1, 2, 3},
           check_resize}};
}

}  // namespace shapejit::onnx
