#pragma once

#include "src/core/machine.hpp"
#include "src/core/plan.hpp"
#include "src/operations/local2d/geometry.hpp"

namespace shapejit::local2d {

Plans plan_on_cpu(const Geometry& geometry, x86::Isa isa);
Plans plan_on_cuda(const Geometry& geometry, const Machine& machine);
std::unique_ptr<Plan> generic_plan_on_cpu(const Geometry& geometry, x86::Isa isa);
std::unique_ptr<Plan> generic_plan_on_cuda(const Geometry& geometry, const Geometry& exemplar,
                                           const Machine& machine);

}  // namespace shapejit::local2d
