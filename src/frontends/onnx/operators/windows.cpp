// Convolutions and pooling.
#include "src/frontends/onnx/operators/operator.hpp"

namespace shapejit::onnx {
namespace {

struct Window {
  Window(const Node& node, Shape its_kernel)
      : kernel(std::move(its_kernel)),
        stride(node.get("strides", Shape(rank(), 1))),
        dilation(node.get("dilations", Shape(rank(), 1))),
        pads(node.get("pads", Shape(2 * rank()))),
        automatic(node.text("auto_pad", "NOTSET")) {
    const auto are_from = [](const Shape& list, std::size_t size, int64_t least) {
      return list.size() == size && std::ranges::all_of(list, [&](int64_t number) {
               return number >= least && number <= 1 << 20;
             });
    };
    leave_unless(are_from(kernel, rank(), 1) && are_from(stride, rank(), 1) &&
                     are_from(dilation, rank(), 1) && are_from(pads, 2 * rank(), 0),
                 "its window is unusual");
    if (automatic == "VALID") pads.assign(2 * rank(), 0);
  }

  std::size_t rank() const { return kernel.size(); }
  int64_t reach(std::size_t axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }
  int64_t padding(std::size_t axis) const { return pads[axis] + pads[rank() + axis]; }
  bool keeps_size() const { return automatic.starts_with("SAME"); }

  void share_padding(std::size_t axis, int64_t total) {
    pads[axis] = automatic == "SAME_UPPER" ? total / 2 : total - total / 2;
    pads[rank() + axis] = total - pads[axis];
  }

  /// The shape of the output. It sets the pads that follow from the input's.
  Shape slide_over(const Shape& x, int64_t channels, bool rounds_up = false) {
    Shape y = with_channels(x, channels);
    for (std::size_t axis = 0; axis < rank(); ++axis) {
      const int64_t size = x[2 + axis];
      const int64_t step = stride[axis];
      if (keeps_size())
        share_padding(axis, std::max<int64_t>(round_up(size, step) - step + reach(axis) - size, 0));
      const int64_t room = size + padding(axis) - reach(axis) + (rounds_up ? step - 1 : 0);
      // As in ONNX Runtime, a window that overhangs by less than a step has an output.
      y[2 + axis] = rounds_up && room < 0 ? 0 : room / step + 1;
      require<InvalidArgument>(y[2 + axis] >= 0, "", "{} is smaller than its window", text_of(x));
      if (rounds_up && y[2 + axis] > 0 && room / step * step >= size + pads[axis]) --y[2 + axis];
    }
    return y;
  }

  Shape with_channels(Shape x, int64_t channels) const {
    require<InvalidArgument>(x.size() == 2 + rank(), "", "expected {} axes, got {}", 2 + rank(),
                             text_of(x));
    x[1] = channels;
    return x;
  }

  std::string fields() const {
    return fmt::format("stride={} dilation={} pad={}", fmt::join(stride, "x"),
                       fmt::join(dilation, "x"), fmt::join(pads, ","));
  }

  Shape kernel, stride, dilation, pads;
  std::string automatic;
};

Window window_of_filters(const Node& node, const Shape& w) {
  leave_unless(w.size() >= 3 && w.size() <= 5, "it does not have 1, 2 or 3 axes");
  return {node, {w.begin() + 2, w.end()}};
}

void check_conv(const Node& node) {
  leave_unless(is_fixed_weight(node.input(1)), "its weights are not constant");
  leave_unless(count_of(node.input(1).shape) > 0, "its weights are empty");
  window_of_filters(node, node.input(1).shape);
}

Tensor convolution(const Visit& v, std::string_view operation, const Shape& shape,
                   const Window& window, const std::string& more = "") {
  const auto with_bias = [&](const Tensor& y) {
    if (!v.node.has_input(2)) return y;
    return v.out.computed(y.type, {"{0} + {1}"}, {y, v.out.reshaped(v[2], shape_along(shape, 1))});
  };
  if (v[0].is_empty()) return with_bias(v.out.filled(v[0].type, shape, 0));
  const int64_t groups = v.node.integer("group", 1);
  // The kernels for small groups are faster in floats.
  const auto integers = operation == "conv" && window.rank() == 2 && groups == 1
                            ? IntegerFactors::of(v[0], v[1], 0, v.out)
                            : std::nullopt;
  std::string fields = fmt::format("{} groups={}{}", window.fields(), groups, more);
  fields += " x=" + v.out.name_of(integers ? integers->x : v[0]);
  fields += " w=" + v.out.name_of(integers ? integers->w : v[1]);
  if (integers) fields += " " + integers->fields;
  if (!integers && v.node.has_input(2)) fields += " bias=" + v.out.name_of(v[2]);
  const Tensor y =
      v.out.add(v[0].type, shape, fmt::format("{}{}d", operation, window.rank()), fields);
  return integers ? with_bias(y) : y;
}

Tensors conv(const Visit& v) {
  Window window = window_of_filters(v.node, v[1].shape);
  const Shape shape = window.slide_over(v[0].shape, v[1].shape[0]);
  return {convolution(v, "conv", shape, window)};
}

/// The shape of the output. It sets the pads that `auto_pad` or `output_shape` imply.
Shape spread_over(const Node& node, const Shape& x, int64_t channels, Window& window) {
  const Shape extra = node.get("output_padding", Shape(window.rank()));
  const auto wanted = node.get<Shape>("output_shape", {});
  leave_unless(extra.size() == window.rank() && (wanted.empty() || wanted.size() == window.rank()),
               "its window is unusual");
  Shape y = window.with_channels(x, channels);
  for (std::size_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t step = window.stride[axis];
    leave_unless(extra[axis] >= 0 && extra[axis] < std::max(step, window.dilation[axis]),
                 "its output_padding is too large");
    const int64_t whole = (x[2 + axis] - 1) * step + extra[axis] + window.reach(axis);
    if (!wanted.empty() || window.keeps_size()) {
      const int64_t total = whole - (wanted.empty() ? x[2 + axis] * step : wanted[axis]);
      leave_unless(total >= 0, "its output is larger than its filters reach");
      window.share_padding(axis, total);
    }
    y[2 + axis] = whole - window.padding(axis);
  }
  return y;
}

void check_conv_transpose(const Node& node) {
  check_conv(node);
  Window window = window_of_filters(node, node.input(1).shape);
  Shape x = node.input(0).shape;
  x.resize(2 + window.rank(), -1);
  leave_unless(!node.attributes.contains("output_shape") ||
                   std::all_of(x.begin() + 2, x.end(), [](int64_t size) { return size > 0; }),
               "it has an output_shape, and its input's is open");
  spread_over(node, x, 1, window);
}

Tensors conv_transpose(const Visit& v) {
  Window window = window_of_filters(v.node, v[1].shape);
  const Shape shape =
      spread_over(v.node, v[0].shape, v[1].shape[1] * v.node.integer("group", 1), window);
  const Shape extra = v.node.get("output_padding", Shape(window.rank()));
  return {convolution(v, "conv_transpose", shape, window,
                      fmt::format(" output_pad={}", fmt::join(extra, "x")))};
}

void check_pool(const Node& node) {
  const Window window(node, node.get<Shape>("kernel_shape", {}));
  leave_unless(window.rank() == 1 || window.rank() == 2, "it does not have 1 or 2 axes");
  for (std::size_t axis = 0; axis < window.rank(); ++axis) {
    const bool is_padded = window.keeps_size() || window.padding(axis) > 0;
    const int64_t widest = std::max(window.pads[axis], window.pads[window.rank() + axis]);
    leave_unless(!is_padded || (window.dilation[axis] == 1 && widest < window.kernel[axis]),
                 "a window might lie wholly in the padding");
    leave_unless(!window.keeps_size() || window.stride[axis] <= window.kernel[axis],
                 "its padding might be negative");
  }
}

Tensors pool(const Visit& v) {
  Window window(v.node, v.node.get<Shape>("kernel_shape", {}));
  const bool rounds_up = v.node.integer("ceil_mode", 0) != 0;
  const int64_t channels = v[0].shape[checked_axis(1, v[0].rank())];
  const Shape shape = window.slide_over(v[0].shape, channels, rounds_up);
  // The only window along an axis may overhang it.
  for (std::size_t axis = 0; axis < window.rank(); ++axis) {
    window.kernel[axis] =
        std::min(window.kernel[axis],
                 ceil_div(v[0].shape[2 + axis] + window.padding(axis), window.dilation[axis]));
  }
  const auto as_images = [&](Shape list, std::ptrdiff_t height, int64_t number) {
    if (shape.size() == 3) list.insert(list.begin() + height, number);
    return list;
  };
  for (Shape* list : {&window.kernel, &window.stride, &window.dilation})
    *list = as_images(*list, 0, 1);
  window.pads = as_images(as_images(window.pads, 1, 0), 0, 0);
  const std::string kind =
      v.node.op == "MaxPool"
          ? "max"
          : fmt::format("mean count_pad={:d}", v.node.integer("count_include_pad", 0) != 0);
  const Tensor y =
      v.out.add(v[0].type, as_images(shape, 2, 1), "pool2d",
                fmt::format("x={} kind={} kernel={} {} ceil={:d}",
                            v.out.name_of(v.out.reshaped(v[0], as_images(v[0].shape, 2, 1))), kind,
                            fmt::join(window.kernel, "x"), window.fields(), rounds_up));
  return {v.out.reshaped(y, shape)};
}

}  // namespace

Operators window_operators() {
  constexpr auto kFloats = Operator::Takes::floats;
  using enum Operator::Work;
  constexpr std::string_view kOfPools =
      "auto_pad ceil_mode count_include_pad dilations kernel_shape pads storage_order strides";
  return {{"Conv",
           conv,
           "auto_pad dilations group kernel_shape pads strides",
           kFloats,
           heavy,
           {},
           check_conv},
          {"ConvTranspose",
           conv_transpose,
           "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
           kFloats,
           heavy,
           {},
           check_conv_transpose},
          {"MaxPool", pool, kOfPools, kFloats, light, {}, check_pool},
          {"AveragePool", pool, kOfPools, kFloats, light, {}, check_pool}};
}

}  // namespace shapejit::onnx
