// The plans of a convolution that copy x first, or dw afterwards.
#include "src/operations/copies.hpp"

#include "src/operations/conv/cpu/weight_gradient.hpp"
#include "src/operations/conv/planners.hpp"
#include "src/operations/elementwise/operation.hpp"

namespace shapejit::conv {
namespace {

Plans plans_of(const Elementwise& map, std::string_view expression, const Machine& machine) {
  using Map = Operation<Elementwise>;
  return Map::plan(
      map, std::make_shared<const Formula>(expression, "", Map::epilogue_output(map), map.dtype),
      machine);
}

/// For plans that read x as `copy`, whose first channels are the expression of x.
Plans with_copy_of_x(Plans plans, const char* word, const Geometry& geometry, const Volumes& copy,
                     std::string_view expression, const Machine& machine) {
  const Volumes& x = geometry.in;
  const DType dtype = geometry.conv.dtype;
  const Elementwise map{.shape = {x.n, x.c, x.size[kDepth], x.size[kHeight], x.size[kWidth]},
                        .x_strides = strides_of(x.axes(kAxes)),
                        .y_strides = strides_of(copy.axes(kAxes)),
                        .dtype = dtype,
                        .align = geometry.conv.align};
  return with_copy(
      std::move(plans),
      {Call::kInputs, word, copy.elements() * size_of(dtype), plans_of(map, expression, machine)},
      machine);
}

/// Plans for a `larger` gradient of the weights, a part of which `map` then copies to dw.
Plans with_copy_of_dw(const Geometry& larger, const char* word, Elementwise map,
                      const Machine& machine) {
  map.dtype = larger.conv.out_dtype.value_or(larger.conv.dtype);
  map.align = larger.conv.align;
  return with_copy(plan_weight_gradient_on_cuda(larger, machine),
                   {Call::kOutputs, word, larger.weight_count() * size_of(map.dtype),
                    plans_of(map, "acc", machine)},
                   machine);
}

}  // namespace

Plans plan_with_activated_copy(const Geometry& geometry, const Machine& machine) {
  const Volumes& x = geometry.in;
  Geometry plain = geometry;
  plain.conv.x_slope = 1;
  plain.in = Volumes::dense(x.n, x.c, x.size, geometry.conv.layout == Layout::nhwc);
  return with_copy_of_x(plan(plain, machine), "activated", geometry, plain.in,
                        fmt::format("leaky_relu(acc, {})", geometry.conv.x_slope), machine);
}

Plans plan_without_skipped_pixels(const Geometry& geometry, const Machine& machine) {
  Geometry used = geometry;
  for (std::size_t axis = 0; axis < kAxes; ++axis) {
    const int64_t stride = std::exchange(used.window[axis].stride, 1);
    used.in.size[axis] = geometry.out.size[axis];
    used.in.strides.along[axis] *= used.in.size[axis] > 1 ? stride : 1;
  }
  Geometry dense = used;
  dense.conv.x_strides.clear();
  dense.in = Volumes::dense(used.in.n, used.in.c, used.in.size, used.conv.layout == Layout::nhwc);
  Plans plans;
  add_pointwise_gradient_plans(dense, machine.isa(), plans);
  return with_copy_of_x(std::move(plans), "sampled", used, dense.in, "acc", machine);
}

Plans plan_with_aligned_pixels(const Geometry& geometry, int64_t channels, const Machine& machine) {
  const Volumes& x = geometry.in;
  Geometry aligned = geometry;
  aligned.in = Volumes::dense(x.n, channels, x.size, true);
  if (channels == x.c) {
    return with_copy_of_x(plan_weight_gradient_on_cuda(aligned, machine), "aligned", geometry,
                          aligned.in, "acc", machine);
  }
  // The further channels are never written. What they hold reaches only the sums that are dropped.
  aligned.conv.x[1] = channels;
  aligned.conv.w_layout = WeightLayout::ohwi;
  aligned.filters = Geometry(aligned.conv).filters;
  const auto strides_in = [](const Filters& dw) {
    return std::vector<int64_t>{dw.filter, dw.channel, std::abs(dw.taps[kWidth])};
  };
  const Elementwise map{.shape = {geometry.out.c, x.c, product_of(geometry.kernel())},
                        .x_strides = strides_in(aligned.filters),
                        .y_strides = strides_in(geometry.filters)};
  return with_copy_of_x(with_copy_of_dw(aligned, "trimmed", map, machine), "aligned", geometry,
                        aligned.in, "acc", machine);
}

Plans plan_with_bundled_groups(const Geometry& geometry, int64_t bundle, const Machine& machine) {
  Geometry bundled = geometry;
  bundled.conv.groups /= bundle;
  bundled.filters = Geometry(bundled.conv).filters;
  const auto strides_in = [&](const Filters& dw, int64_t next_group) {
    return std::vector<int64_t>{bundle * geometry.group_outputs() * dw.filter,
                                geometry.group_outputs() * dw.filter + next_group * dw.channel,
                                dw.filter, dw.channel, std::abs(dw.taps[kWidth])};
  };
  const Elementwise map{.shape = {bundled.conv.groups, bundle, geometry.group_outputs(),
                                  geometry.group_inputs(), product_of(geometry.kernel())},
                        .x_strides = strides_in(bundled.filters, geometry.group_inputs()),
                        .y_strides = strides_in(geometry.filters, 0)};
  return with_copy_of_dw(bundled, "bundled", map, machine);
}

}  // namespace shapejit::conv
