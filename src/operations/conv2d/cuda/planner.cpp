// States a convolution as a product, and collects the plans of every template that suits it.
#include "src/core/operation.hpp"
#include "src/operations/conv2d/cuda/algorithms.hpp"
#include "src/operations/conv2d/planners.hpp"
#include "src/targets/gpu/product_plans.hpp"
#include "src/targets/gpu/varying_plan.hpp"

namespace shapejit::conv2d {
namespace {

using gpu::View;

/// With per-sample filters each image is a product of its own.
View view_of(const Images& images, const Conv2d& conv, DType dtype, int64_t alignment) {
  const auto [n, c, h, w] = images.extents;
  View view({conv.per_sample ? 1 : n, c / conv.groups, h, w}, images.strides, dtype, alignment);
  view.block = images.block;
  view.is_of_images = true;
  if (c <= images.block) view.strides.c = images.block;
  if (conv.per_sample && n > 1) view.sample_stride = images.strides.n;
  if (conv.groups > 1) view.group_channels = view.extents.c;
  return view;
}

View view_of_input(const Geometry& geometry, int64_t alignment) {
  const Conv2d& conv = geometry.conv;
  View x = view_of(geometry.x, conv, conv.dtype, alignment);
  x.window = geometry.window;
  // The zeros that fill the last block of channels may be read with it.
  if (conv.groups == 1) x.extents.c = round_up(x.extents.c, x.block);
  if (x.block == 1) x.group_stride = std::exchange(x.group_channels, 0) * x.strides.c;
  return x;
}

View view_of_weights(const Geometry& geometry, int64_t alignment) {
  const Conv2d& conv = geometry.conv;
  View w({geometry.group_outputs(), geometry.group_inputs(), conv.kernel.h, conv.kernel.w},
         geometry.weight_strides(), conv.dtype, alignment);
  w.is_of_images = true;
  w.window.kernel = conv.kernel;
  w.origin = geometry.weight_offset(0, 0, 0, 0);
  if (conv.groups > 1) w.group_stride = geometry.group_outputs() * geometry.reduction();
  if (conv.per_sample && conv.x.n > 1) w.sample_stride = conv.k * geometry.reduction();
  return w;
}

gpu::Product product_of(const Geometry& geometry, int64_t alignment, const Machine& machine) {
  const Conv2d& conv = geometry.conv;
  require<UnsupportedProblem>(conv.algo == ConvAlgo::automatic || conv.algo == ConvAlgo::direct,
                              "algo", "conv2d on CUDA takes auto or direct, not {}",
                              to_text(conv.algo));
  const auto arithmetic = gpu::Arithmetic::of(conv, geometry.formula);
  if (arithmetic.is_quantized())
    check_quantized(conv.dtype, arithmetic.out, geometry.reduction(), "kernel");
  const gpu::Product product{.gpu = gpu::Architecture(machine),
                             .device = machine.device,
                             .arithmetic = arithmetic,
                             .a = view_of_input(geometry, alignment),
                             .b = view_of_weights(geometry, alignment),
                             .y = view_of(geometry.y, conv, arithmetic.out, alignment),
                             .samples = conv.per_sample ? conv.x.n : 1,
                             .groups = conv.groups,
                             .packed_b = conv.per_sample ? "" : geometry.packed_format("cuda")};

  require<UnsupportedProblem>(product.reach() < 0x1p62, "x_strides",
                              "with this pad, stride and dilation, offsets would pass 64 bits");

  return product;
}

/// With few filters, a tile's columns have room for those of a row of taps, or of all taps. Each
/// pixel is then read that many times less often.
void add_spread_plans(const gpu::SharedProduct& product, Plans& plans) {
  constexpr int64_t kMostFilters = 64;
  constexpr int64_t kMostColumns = 768;
  const int64_t filters = product->columns();
  if (product->packed_b.empty() || product->a.block != 1 || filters > kMostFilters ||
      product->a.extents.c < std::max<int64_t>(2 * filters, 16))
    return;
  const auto add = [&](Size2d taps) {
    if (filters * taps.h * taps.w > kMostColumns) return;
    if (const auto route = gpu::Route::spreading(product, taps)) add_product_plans(*route, plans);
  };
  const Size2d kernel = product->a.window.kernel;
  if (kernel.w > 1) add({1, kernel.w});
  if (kernel.h > 1) add(kernel);
}

}  // namespace

void add_plans(const gpu::SharedProduct& product, Plans& plans) {
  add_channelwise_plans(product, plans);
  add_few_channels_plans(product, plans);
  const bool has_no_own_template = plans.empty();
  add_planar_plans(product, plans);
  // A tile pads each group to 32 filters.
  if (product->groups == 1 || product->y.extents.c > 4 || has_no_own_template) {
    add_product_plans(gpu::Route(product), plans);
  } else {
    add_thin_plans(gpu::Route(product), plans);
  }
  add_spread_plans(product, plans);
}

Plans plan_on_cuda(const Geometry& geometry, const Machine& machine) {
  Plans plans;
  add_plans(std::make_shared<const gpu::Product>(
                product_of(geometry, alignment_of(geometry.conv, machine), machine)),
            plans);
  require<UnsupportedProblem>(!plans.empty(), "x",
                              "the output needs more blocks than one launch has; split the batch");
  return plans;
}

std::unique_ptr<Plan> generic_plan_on_cuda(const Geometry& geometry, const Geometry& exemplar,
                                           const Machine& machine) {
  return gpu::generic_tiled_plan(
      {geometry.conv.align, exemplar.conv.align, [&](bool is_exemplar, int64_t alignment) {
         return product_of(is_exemplar ? exemplar : geometry, alignment, machine);
       }});
}

std::unique_ptr<Plan> varying_plan_on_cuda(const RunTimeExtent& extent,
                                           const Resize<Conv2d>& resize, const Machine& machine) {
  const auto exact = [=](int64_t value) {
    const auto [conv, formula] = resize(value);
    return product_of(Geometry(conv, formula), alignment_of(conv, machine), machine);
  };
  return gpu::varying_plan(extent, exact, add_plans);
}

}  // namespace shapejit::conv2d
