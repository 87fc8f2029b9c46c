#pragma once

#include "jit/x86/isa.hpp"
#include "src/core/plan.hpp"
#include "src/gemm/geometry.hpp"

namespace shapejit::gemm {

Plans plan_on_cpu(const Geometry& geometry, x86::Isa isa);

}  // namespace shapejit::gemm
