#pragma once

#include "src/core/machine.hpp"
#include "src/core/plan.hpp"
#include "src/core/run_time_extent.hpp"
#include "src/operations/linear/geometry.hpp"

namespace shapejit::linear {

Plans plan_on_cpu(const Geometry& geometry, x86::Isa isa);
Plans plan_on_cuda(const Geometry& geometry, const Machine& machine);
std::unique_ptr<Plan> varying_plan_on_cuda(const RunTimeExtent& extent,
                                           const Resize<Linear>& resize, const Machine& machine);

}  // namespace shapejit::linear
