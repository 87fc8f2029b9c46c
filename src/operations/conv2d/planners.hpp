#pragma once

#include "src/core/machine.hpp"
#include "src/core/plan.hpp"
#include "src/operations/conv2d/geometry.hpp"

namespace shapejit::conv2d {

Plans plan_on_cpu(const Geometry& geometry, x86::Isa isa);
Plans plan_on_cuda(const Geometry& geometry, const Machine& machine);
std::unique_ptr<Plan> generic_plan_on_cuda(const Geometry& geometry, const Geometry& exemplar,
                                           const Machine& machine);

}  // namespace shapejit::conv2d
