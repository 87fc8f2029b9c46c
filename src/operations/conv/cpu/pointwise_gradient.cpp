// The gradient of 1x1 filters is one product, of dy and x over all the pixels.
#include "src/core/restated_plan.hpp"
#include "src/operations/conv/calls.hpp"
#include "src/operations/conv/cpu/weight_gradient.hpp"
#include "src/operations/gemm/planners.hpp"

namespace shapejit::conv {

void add_pointwise_gradient_plans(const Geometry& geometry, x86::Isa isa, Plans& plans) {
  const Conv& conv = geometry.conv;
  const auto is_plain = [](const Slide& slide) {
    return slide.taps * slide.stride == 1 && slide.before + slide.after == 0;
  };
  const bool has_channels_last = conv.layout == Layout::nhwc;
  const int64_t pixels = geometry.in.elements() / geometry.in.c;
  if (conv.groups > 1 || !std::ranges::all_of(geometry.window, is_plain) ||
      !conv.x_strides.empty() || !conv.y_strides.empty() || pixels == 0 || pixels > kMaxExtent ||
      (!has_channels_last && geometry.in.n > 1))
    return;
  const Gemm product{.m = conv.k,
                     .n = geometry.in.c,
                     .k = pixels,
                     .ta = has_channels_last,
                     .tb = !has_channels_last};
  for (auto& plan : gemm::plan_on_cpu(gemm::Geometry(product), isa))
    plans.push_back(with_factors_swapped(std::move(plan), "pointwise"));
}

}  // namespace shapejit::conv
