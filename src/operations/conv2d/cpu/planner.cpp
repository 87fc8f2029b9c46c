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

Plans plan_on_cpu(const Geometry& geometry, x86::Isa isa) {
  check_supported(geometry.conv);
  cpu::Finisher::check_supported(geometry.formula.get(), geometry.conv.dtype);
  if (!geometry.conv.per_sample) return plan_with_shared_filters(geometry, isa);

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
