#pragma once

#include "jit/x86/isa.hpp"
#include "src/core/plan.hpp"
#include "src/operations/gemm/geometry.hpp"

namespace shapejit::gemm {

/// For floats, unless A is prepacked.
void add_passing_plans(const Geometry& geometry, x86::Isa isa, Plans& plans);

}  // namespace shapejit::gemm
