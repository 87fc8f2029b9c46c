#pragma once

#include "jit/x86/isa.hpp"
#include "shapejit/operations.hpp"
#include "src/core/machine.hpp"
#include "src/core/plan.hpp"

namespace shapejit::transpose {

Plans plan_on_cpu(const Transpose& op, x86::Isa isa);
Plans plan_on_cuda(const Transpose& op, const Machine& machine);
std::unique_ptr<Plan> generic_plan_on_cpu(const Transpose& op, x86::Isa isa);
std::unique_ptr<Plan> generic_plan_on_cuda(const Transpose& op, int64_t element_bytes,
                                           const Machine& machine);

}  // namespace shapejit::transpose
