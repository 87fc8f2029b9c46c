// The gradient of the weights is a product that sums over pixels: the transposed windows of x, by
// the transpose of dy.
#include <algorithm>

#include "src/core/restated_plan.hpp"
#include "src/operations/conv/calls.hpp"
#include "src/operations/conv/cuda/algorithms.hpp"
#include "src/operations/conv/planners.hpp"
#include "src/targets/gpu/product_plans.hpp"

namespace shapejit::conv {
namespace {

using gpu::View;

/// With a row of dw for each tap and channel.
gpu::Product by_taps(const Geometry& geometry, const Machine& machine, bool keeps_windows) {
  const Conv& conv = geometry.conv;
  const Filters& filters = geometry.filters;
  const int64_t alignment = conv.align.value();
  gpu::Product product = product_of(geometry, machine);
  product.packed_b.clear();
  product.a = product.a.transposed_windows(keeps_windows);
  product.b = input_view(geometry.out, conv, alignment).transposed_windows(keeps_windows);
  // A window's taps are evenly spaced in dw.
  product.y = output_view({product_of(geometry.kernel()),
                           conv.k,
                           {1, 1, geometry.group_inputs()},
                           {filters.taps[kWidth], filters.filter, {0, 0, filters.channel}}},
                          conv, product.arithmetic.out, alignment);
  product.y.origin = filters.origin;
  return product;
}

/// With a row for each filter, which suits a dw that has a filter's taps and channels in that
/// order.
gpu::Product by_filters(gpu::Product product) {
  std::swap(product.a, product.b);
  const int64_t filters = product.a.rows();
  const int64_t terms = product.b.rows();
  product.y =
      View({filters, terms, 1, 1}, {terms, 1}, product.arithmetic.out, product.y.aligned_bytes);
  // A kernel moves on by a group's columns itself.
  if (product.groups > 1) product.y.group_stride = (filters - 1) * terms;
  return product;
}

}  // namespace

Plans plan_weight_gradient_on_cuda(const Geometry& geometry, const Machine& machine) {
  const auto route_of = [](const gpu::Product& product) {
    return gpu::Route(std::make_shared<const gpu::Product>(product));
  };
  Plans plans;
  add_channelwise_gradient_plans(route_of(by_taps(geometry, machine, true)), plans);
  // A tile pads each group to 32 by 32.
  if (!plans.empty() && geometry.conv.groups > 1 && geometry.group_outputs() <= 2) return plans;
  const gpu::Product product = by_taps(geometry, machine, false);
  add_product_plans(route_of(product), plans);
  const bool has_channels_last = geometry.conv.w_layout == WeightLayout::ohwi ||
                                 product_of(geometry.kernel()) == 1 || geometry.group_inputs() == 1;
  if (has_channels_last && !geometry.conv.flip) {
    Plans swapped;
    add_product_plans(route_of(by_filters(product)), swapped);
    for (auto& plan : swapped) plans.push_back(with_factors_swapped(std::move(plan), "swapped"));
  }
  // TMA takes the windows of x only in whole lines of channels.
  const int64_t line = layout::kLineBytes / size_of(geometry.conv.dtype);
  const int64_t inputs = geometry.group_inputs();
  if (inputs >= 8 && inputs < line && line % inputs == 0 &&
      geometry.conv.groups % (line / inputs) == 0)
    std::ranges::move(plan_with_bundled_groups(geometry, line / inputs, machine),
                      std::back_inserter(plans));
  // Windows that come an element at a time cost more than a copy of x.
  const int64_t unit = 16 / size_of(geometry.conv.dtype);
  if (geometry.conv.groups == 1 && product.a.windows && product.a.access_along_rows() < unit / 2 &&
      geometry.conv.align >= 16 && geometry.in.elements() > 0) {
    const int64_t channels = round_up(inputs, inputs <= unit / 2 ? unit / 2 : unit);
    std::ranges::move(plan_with_aligned_pixels(geometry, channels, machine),
                      std::back_inserter(plans));
  }
  require<UnsupportedProblem>(!plans.empty(), "x", "it needs more blocks than one launch has");
  return plans;
}

}  // namespace shapejit::conv
