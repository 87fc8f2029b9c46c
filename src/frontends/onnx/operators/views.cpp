// Operators that only choose and arrange elements.
#include <numeric>

#include "src/frontends/onnx/operators/operator.hpp"

namespace shapejit::onnx {
namespace {

Tensors transpose(const Visit& v) {
  const Shape axes = axes_between(0, v[0].rank());
  return {v.out.permuted(v[0], v.node.get<Shape>("perm", {axes.rbegin(), axes.rend()}))};
}

Tensors expand(const Visit& v) {
  return {v.out.expanded(v[0], broadcast(v[0].shape, v[1].integers()))};
}

Tensors slice(const Visit& v) {
  const Shape starts = v.list("starts", 1).value();
  const Shape ends = v.list("ends", 2).value();
  const Shape axes = v.list("axes", 3).value_or(axes_between(0, starts.size()));
  const Shape steps = v.list("steps", 4).value_or(Shape(starts.size(), 1));
  require<InvalidArgument>(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "", "its starts, ends, axes and steps differ in length");
  Tensor x = v[0];
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const std::size_t axis = checked_axis(axes[i], x.rank());
    const int64_t extent = x.shape[axis];
    const int64_t step = std::clamp(steps[i], -kMaxElements, kMaxElements);
    require<InvalidArgument>(step != 0, "", "a step is 0");
    if (extent == 0) continue;
    const auto bound = [&](int64_t given, int64_t least) {
      return std::clamp(given < 0 ? given + extent : given, least, step > 0 ? extent : extent - 1);
    };
    const int64_t start = bound(starts[i], 0);
    // ONNX Runtime reads these as the far end in either direction.
    const bool is_open = ends[i] == INT64_MAX || ends[i] == INT32_MAX;
    const int64_t end = is_open && step < 0 ? -1 : bound(ends[i], step > 0 ? 0 : -1);
    const int64_t span = std::max<int64_t>(step > 0 ? end - start : start - end, 0);
    x = v.out.sliced(x, axis, start, ceil_div(span, std::abs(step)), step);
  }
  return {x};
}

Tensors split(const Visit& v) {
  const std::size_t axis = checked_axis(v.node.integer("axis", 0), v[0].rank());
  const int64_t extent = v[0].shape[axis];
  const int64_t parts = std::ssize(v.node.outputs);
  Shape sizes = v.list("split", 1).value_or(Shape());
  if (sizes.empty()) {
    sizes.assign(parts, ceil_div(extent, parts));
    if (v.node.attributes.contains("num_outputs")) sizes.back() = extent - (parts - 1) * sizes[0];
  }
  const auto is_part = [&](int64_t size) { return size >= 0 && size <= extent; };
  require<InvalidArgument>(std::ssize(sizes) == parts && std::ranges::all_of(sizes, is_part) &&
                               std::reduce(sizes.begin(), sizes.end()) == extent,
                           "", "{} cannot be split into {}", extent, text_of(sizes));
  Tensors results;
  for (int64_t start = 0; const int64_t size : sizes)
    results.push_back(v.out.sliced(v[0], axis, std::exchange(start, start + size), size));
  return results;
}

Tensors concat(const Visit& v) {
  return {v.out.concatenated(v.all(), checked_axis(v.node.integer("axis", 0), v[0].rank()))};
}

Tensors gather(const Visit& v) {
  return {v.out.gathered(v[0], checked_axis(v.node.integer("axis", 0), v[0].rank()), v[1])};
}

/// The element of an axis that a place in or beyond it repeats.
int64_t repeated(const std::string& mode, int64_t place, int64_t extent) {
  require<InvalidArgument>(extent > 0, "", "an empty axis has nothing to repeat");
  if (mode == "edge" || extent == 1) return std::clamp<int64_t>(place, 0, extent - 1);
  if (mode == "wrap") return (place % extent + extent) % extent;
  const int64_t within = std::abs(place) % (2 * extent - 2);
  return within < extent ? within : 2 * extent - 2 - within;
}

Tensor padded(const Visit& v, const Tensor& x, std::size_t axis, int64_t before, int64_t after) {
  const std::string mode = v.node.text("mode", "constant");
  const auto border = [&](int64_t first, int64_t count) {
    Shape shape = x.shape;
    shape[axis] = count;
    if (count_of(shape) == 0) return Tensor{x.type, shape};
    if (mode == "constant") {
      return v.node.has_input(2) && !v[2].is_empty()
                 ? v.out.expanded(v.out.reshaped(v[2], {}), shape)
                 : v.out.filled(x.type, shape, v.node.real("value", 0));
    }
    Shape indices(count);
    for (int64_t i = 0; i < count; ++i) indices[i] = repeated(mode, first + i, x.shape[axis]);
    return v.out.gathered(x, axis, known_indices(indices));
  };
  return v.out.concatenated({border(-before, before), x, border(x.shape[axis], after)}, axis);
}

Tensors pad(const Visit& v) {
  const Shape pads = v.list("pads", 1).value();
  const Shape axes = v.list("axes", 3).value_or(axes_between(0, v[0].rank()));
  const auto is_modest = [](int64_t size) { return size >= -kMaxExtent && size <= kMaxExtent; };
  require<InvalidArgument>(pads.size() == 2 * axes.size() && std::ranges::all_of(pads, is_modest),
                           "", "{} are not the pads of {} axes", text_of(pads), axes.size());
  Tensor x = v[0];
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::size_t axis = checked_axis(axes[i], x.rank());
    const auto [before, after] = std::pair(pads[i], pads[axes.size() + i]);
    const int64_t cut = std::max<int64_t>(-before, 0);
    const int64_t kept = x.shape[axis] - cut + std::min<int64_t>(after, 0);
    const int64_t total = x.shape[axis] + before + after;
    require<InvalidArgument>(total >= 0, "", "it cuts more than axis {} has", axis);
    if (kept < x.shape[axis]) x = v.out.sliced(x, axis, cut, std::max<int64_t>(kept, 0));
    x = kept < 0 ? padded(v, x, axis, total, 0)
                 : padded(v, x, axis, std::max<int64_t>(before, 0), std::max<int64_t>(after, 0));
  }
  return {x};
}

Tensors depth_to_space(const Visit& v) {
  const int64_t side = v.node.integer("blocksize", 1);
  require<InvalidArgument>(v[0].rank() == 4 && side > 0 && side <= kMaxExtent, "",
                           "expected images, and a block of 1 or more");
  const Shape& x = v[0].shape;
  const int64_t channels = x[1] / side / side;
  const Tensor blocks =
      v.node.text("mode", "DCR") == "DCR"
          ? v.out.permuted(v.out.reshaped(v[0], {x[0], side, side, channels, x[2], x[3]}),
                           {0, 3, 4, 1, 5, 2})
          : v.out.permuted(v.out.reshaped(v[0], {x[0], channels, side, side, x[2], x[3]}),
                           {0, 1, 4, 2, 5, 3});
  return {v.out.reshaped(blocks, {x[0], channels, x[2] * side, x[3] * side})};
}

}  // namespace

Operators view_operators() {
  using enum Operator::Takes;
  using enum Operator::Work;
  const auto check_gather = [](const Node& node) {
    leave_unless(!is_index(node.input(0).type), "it moves integers that do not follow from shapes");
  };
  return {{"Transpose", transpose, "perm", any_data, also_on_host},
          {"Expand", expand, "", any_data, also_on_host, {1}},
          {"Slice", slice, "starts ends axes", any_data, also_on_host, {1, 2, 3, 4}},
          {"Split", split, "axis split num_outputs", any_data, also_on_host, {1}, {}, SIZE_MAX},
          {"Concat", concat, "axis", any_data, also_on_host},
          {"Gather", gather, "axis", checked, also_on_host, {}, check_gather},
          {"Pad", pad, "mode pads value", any_data, light, {1, 3}},
          {"DepthToSpace", depth_to_space, "blocksize mode", any_data}};
}

}  // namespace shapejit::onnx
