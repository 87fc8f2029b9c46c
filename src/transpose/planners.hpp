#pragma once

#include "jit/x86/isa.hpp"
#include "shapejit/operations.hpp"
#include "src/core/plan.hpp"

namespace shapejit::transpose {

Plans plan_on_cpu(const Transpose& op, x86::Isa isa);

}  // namespace shapejit::transpose
