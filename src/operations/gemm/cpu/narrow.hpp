#pragma once

#include "jit/x86/isa.hpp"
#include "src/core/plan.hpp"
#include "src/operations/gemm/geometry.hpp"

namespace shapejit::gemm {

/// For floats that are not prepacked, if m or n is a handful.
void add_narrow_plans(const Geometry& geometry, x86::Isa isa, Plans& plans);

}  // namespace shapejit::gemm
