#pragma once

#include "src/core/operation.hpp"
#include "src/operations/attention/geometry.hpp"

namespace shapejit::attention {

Plans plan_on_cpu(const Geometry& geometry, x86::Isa isa);
Plans plan_on_cuda(const Geometry& geometry, const Machine& machine);
std::unique_ptr<Plan> varying_plan_on_cuda(const RunTimeExtent& extent,
                                           const Resize<Attention>& resize, const Machine& machine);

}  // namespace shapejit::attention
