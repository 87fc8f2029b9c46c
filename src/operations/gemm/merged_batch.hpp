// A batch whose matrices share one operand is often a single, larger product.
#pragma once

#include <functional>

#include "src/core/plan.hpp"
#include "src/operations/gemm/geometry.hpp"

namespace shapejit::gemm {

/// Adds the plans of that product, if there is one.
void add_merged_plans(const Geometry& geometry, const std::function<Plans(const Geometry&)>& plan,
                      Plans& plans);

}  // namespace shapejit::gemm
