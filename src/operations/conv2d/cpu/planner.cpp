#include <algorithm>

#include "src/core/restated_plan.hpp"
#include "src/operations/conv2d/cpu/algorithms.hpp"
#include "src/operations/conv2d/planners.hpp"

namespace shapejit::conv2d {
namespace {

void check_supported(const Conv2d& conv) {
  require<UnsupportedProblem>(conv.dtype != DType::f64, "dtype",
                              "conv2d on the CPU takes f32, s8 or u8, not f64");
  if (is_quantized(conv.dtype)) {
    require<UnsupportedProblem>(conv.layout == Layout::nhwc || conv.layout == Layout::nchw4,
                                "layout", "8-bit conv2d takes nhwc or nchw4, not {}",
                                to_text(conv.layout));
  } else {
    require<UnsupportedProblem>(conv.layout != Layout::nchw4, "layout",
                                "f32 conv2d takes nchw, nhwc or nchw8, not nchw4");
  }
}

/// Drops the outer taps of one axis that no window has inside the image. Returns the first one
/// kept.
int64_t trim(int64_t& taps, int64_t& pad_before, int64_t& pad_after, int64_t dilation,
             int64_t stride, int64_t extent, int64_t outputs) {
  const int64_t last_window = (outputs - 1) * stride - pad_before;
  const int64_t first = std::clamp<int64_t>(ceil_div(-last_window, dilation), 0,
                                            std::min(taps - 1, pad_before / dilation));
  const int64_t dropped = std::clamp<int64_t>(taps - 1 - (extent - 1 + pad_before) / dilation, 0,
                                              std::min(taps - 1 - first, pad_after / dilation));
  taps -= first + dropped;
  pad_before -= first * dilation;
  pad_after -= dropped * dilation;
  return first;
}

Geometry without_taps_in_padding(const Geometry& geometry) {
  Conv2d conv = geometry.conv;
  const Nchw& y = geometry.y.extents;
  const Size2d first(trim(conv.kernel.h, conv.pad.top, conv.pad.bottom, conv.dilation.h,
                          conv.stride.h, conv.x.h, y.h),
                     trim(conv.kernel.w, conv.pad.left, conv.pad.right, conv.dilation.w,
                          conv.stride.w, conv.x.w, y.w));
  conv.algo = ConvAlgo::direct;  // Winograd is for filters that are 3x3 as they are given.
  Geometry trimmed = geometry.restated(conv);
  trimmed.first_tap = first;
  return trimmed;
}

Plans plan_with_shared_filters(const Geometry& geometry, x86::Isa isa) {
  const Conv2d& conv = geometry.conv;
  const auto ways = cpu::Numerics::options(conv.dtype, conv.out_dtype.value_or(conv.dtype),
                                           geometry.reduction(), "kernel", isa);
  const auto allowed = [&](ConvAlgo algo) {
    return conv.algo == ConvAlgo::automatic || conv.algo == algo;
  };
  Plans plans;
  if (allowed(ConvAlgo::direct)) {
    add_lanewise_plans(geometry, isa, plans);
    add_planar_plans(geometry, isa, plans);
    add_stencil_plans(geometry, isa, plans);
    add_dots_plans(geometry, isa, plans);
    add_pointwise_plans(geometry, isa, plans);
    for (const cpu::Numerics& numerics : ways) add_direct_plans(geometry, numerics, isa, plans);
  }
  if (allowed(ConvAlgo::winograd2)) add_winograd_plans(geometry, 2, isa, plans);
  if (allowed(ConvAlgo::winograd4)) add_winograd_plans(geometry, 4, isa, plans);
  if (conv.algo == ConvAlgo::automatic) add_winograd_plans(geometry, 5, isa, plans);
  if (allowed(ConvAlgo::winograd6)) add_winograd_plans(geometry, 6, isa, plans);
  require<UnsupportedProblem>(!plans.empty(), "algo",
                              "{} needs f32, kernel=3x3, no stride or dilation, and groups of "
                              "whole channel blocks; use auto or direct",
                              to_text(conv.algo));
  return plans;
}

}  // namespace

double share_inside(const x86::SlidingAxis& axis) {
  // A long kernel is judged by some of its taps.
  constexpr int64_t kMostSamples = 32;
  const int64_t step = ceil_div(axis.taps, kMostSamples);
  double inside = 0;
  for (int64_t tap = 0; tap < axis.taps; tap += step)
    inside += real(axis.outputs_inside(tap).size());
  return inside / real(axis.outputs * ceil_div(axis.taps, step));
}

Geometry with_rows_joined(const Geometry& geometry) {
  Conv2d conv = geometry.conv;
  const bool pointwise = geometry.window.taps() == 1 && conv.stride.h == 1 && conv.stride.w == 1 &&
                         !geometry.window.overhangs(conv.x);
  if (!pointwise || conv.x.w == 1 || !geometry.x.rows_adjoin() || !geometry.y.rows_adjoin())
    return geometry;
  const auto rows_adjoin = [&](const Broadcast& operand) {
    return operand.strides.h == conv.x.w * operand.strides.w;
  };
  if (geometry.formula && !std::ranges::all_of(geometry.formula->operands, rows_adjoin))
    return geometry;
  conv.x = {conv.x.n, conv.x.c, 1, conv.x.h * conv.x.w};
  conv.x_strides = geometry.x.strides;
  conv.y_strides = geometry.y.strides;
  return geometry.restated(conv);
}

Plans plan_on_cpu(const Geometry& geometry, x86::Isa isa) {
  check_supported(geometry.conv);
  cpu::Finisher::check_supported(geometry.formula.get(), geometry.conv.dtype);
  if (!geometry.conv.per_sample) {
    Plans plans = plan_with_shared_filters(geometry, isa);
    const Geometry trimmed = without_taps_in_padding(geometry);
    const bool allows_direct =
        geometry.conv.algo == ConvAlgo::automatic || geometry.conv.algo == ConvAlgo::direct;
    if (trimmed.window.taps() == geometry.window.taps() || !allows_direct) return plans;
    for (auto& plan : plan_with_shared_filters(trimmed, isa))
      plans.push_back(std::make_unique<RestatedPlan>(std::move(plan), "trimmed"));
    return plans;
  }

  Conv2d one_image = geometry.conv;
  one_image.x.n = 1;
  one_image.per_sample = false;
  // Winograd pays for transforming its filters by reusing them.
  if (one_image.algo == ConvAlgo::automatic) one_image.algo = ConvAlgo::direct;
  Plans plans = plan_with_shared_filters(Geometry(one_image, geometry.formula), isa);
  for (auto& plan : plans) plan = for_each_sample(geometry, std::move(plan));
  return plans;
}

}  // namespace shapejit::conv2d
