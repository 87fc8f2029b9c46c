#include "src/conv2d/cpu/algorithms.hpp"
#include "src/conv2d/planners.hpp"

namespace shapejit::conv2d {

Plans plan_on_cpu(const Geometry& geometry, x86::Isa isa) {
  const Conv2d& conv = geometry.conv;
  require<UnsupportedProblem>(conv.dtype == DType::f32, "dtype",
                              "conv2d on the CPU takes f32, not {}", to_text(conv.dtype));
  require<UnsupportedProblem>(conv.layout != Layout::nchw4, "layout",
                              "f32 conv2d takes nchw, nhwc or nchw8, not nchw4");
  const auto is = [](Size2d size, int64_t both) { return size.h == both && size.w == both; };
  const bool suits_winograd = is(conv.kernel, 3) && is(conv.stride, 1) && is(conv.dilation, 1);
  const auto allowed = [&](ConvAlgo algo) {
    return conv.algo == ConvAlgo::automatic || conv.algo == algo;
  };

  const CpuModel cpu(isa);
  Plans plans;
  if (allowed(ConvAlgo::direct)) add_direct_plans(geometry, cpu, plans);
  if (suits_winograd && allowed(ConvAlgo::winograd2)) add_winograd_plans(geometry, 2, cpu, plans);
  if (suits_winograd && allowed(ConvAlgo::winograd4)) add_winograd_plans(geometry, 4, cpu, plans);
  if (suits_winograd && allowed(ConvAlgo::winograd6)) add_winograd_plans(geometry, 6, cpu, plans);
  require<UnsupportedProblem>(!plans.empty(), "algo",
                              "{} needs kernel=3x3 with no stride or dilation; use auto or direct",
                              to_text(conv.algo));
  return plans;
}

}  // namespace shapejit::conv2d
