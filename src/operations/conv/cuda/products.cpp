#include "src/operations/conv/cuda/products.hpp"

#include <algorithm>

#include "src/core/operation.hpp"
#include "src/operations/conv/calls.hpp"

namespace shapejit::conv {
namespace {

using gpu::View;

View view_of(const Volumes& volumes, int64_t groups, DType dtype, int64_t alignment) {
  const auto [depth, height, width] = volumes.size;
  View view({volumes.n, volumes.c / groups, height, width}, volumes.strides.of_images(), dtype,
            alignment);
  view.depth = {depth, depth > 1 ? volumes.strides.along[kDepth] : 0};
  view.is_of_images = true;
  if (volumes.c == 1) view.strides.c = 1;
  return view;
}

}  // namespace

View input_view(const Volumes& volumes, const Conv& conv, int64_t alignment) {
  View view = view_of(volumes, conv.groups, conv.dtype, alignment);
  if (conv.groups > 1) view.group_stride = view.extents.c * view.strides.c;
  return view;
}

View output_view(const Volumes& volumes, const Conv& conv, DType dtype, int64_t alignment) {
  View view = view_of(volumes, conv.groups, dtype, alignment);
  if (conv.groups > 1) view.group_channels = view.extents.c;
  return view;
}

void set_window(View& view, const std::array<Slide, kAxes>& window) {
  const auto& [deep, down, across] = window;
  view.window = {{down.taps, across.taps},
                 {down.stride, across.stride},
                 {down.dilation, across.dilation},
                 {down.before, across.before, down.after, across.after}};
  view.depth = {view.depth.extent, view.depth.stride, deep.taps, deep.stride,
                deep.dilation,     deep.before,       deep.after};
}

gpu::Product product_of(const Geometry& geometry, const Machine& machine) {
  const Conv& conv = geometry.conv;
  const int64_t alignment = alignment_of(conv, machine);
  const auto arithmetic =
      gpu::Arithmetic::of(conv, formula_of_sublayer(geometry, {1, 1, 1}, false));
  const Filters& filters = geometry.filters;
  const Sizes kernel = geometry.kernel();
  View w = view_of({geometry.group_outputs(),
                    geometry.group_inputs(),
                    kernel,
                    {filters.filter, filters.channel, filters.taps}},
                   1, conv.dtype, alignment);
  set_window(w, {{{kernel[kDepth]}, {kernel[kHeight]}, {kernel[kWidth]}}});
  w.origin = filters.origin;
  if (conv.groups > 1) w.group_stride = filters.group;
  gpu::Product product{.gpu = gpu::Architecture(machine),
                       .device = machine.device,
                       .arithmetic = arithmetic,
                       .a = input_view(geometry.in, conv, alignment),
                       .b = w,
                       .y = output_view(geometry.out, conv, arithmetic.out, alignment),
                       .groups = conv.groups,
                       .packed_b = "cuda conv " + geometry.weights_name()};
  if (!geometry.scatters()) set_window(product.a, geometry.window);
  require<UnsupportedProblem>(product.reach() < 0x1p62, "x_strides",
                              "with this pad, stride and dilation, offsets would pass 64 bits");
  return product;
}

gpu::SharedProduct flattened(gpu::Product product) {
  const View::Depth depth = product.a.depth;
  const auto runs_on = [&](int64_t image_stride, int64_t slice_stride) {
    return product.a.extents.n == 1 || image_stride == depth.extent * slice_stride;
  };
  std::optional<Formula> formula;
  if (product.arithmetic.formula) formula = *product.arithmetic.formula;
  bool may_flatten = depth.extent > 1 && depth.taps * depth.step == 1 &&
                     depth.before + depth.after == 0 &&
                     runs_on(product.a.strides.n, depth.stride) &&
                     runs_on(product.y.strides.n, product.y.depth.stride);
  for (Broadcast& operand : formula ? formula->operands : std::span<Broadcast>()) {
    may_flatten = may_flatten && runs_on(operand.strides.n, operand.depth_stride);
    operand.strides.n = std::exchange(operand.depth_stride, 0);
  }
  if (may_flatten) {
    for (View* view : {&product.a, &product.y}) {
      view->extents.n *= depth.extent;
      view->strides.n = std::exchange(view->depth, {}).stride;
    }
    if (formula) product.arithmetic.formula = std::make_shared<const Formula>(*formula);
  }
  return std::make_shared<const gpu::Product>(std::move(product));
}

}  // namespace shapejit::conv
