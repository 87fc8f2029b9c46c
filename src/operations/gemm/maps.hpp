// The plans in which an elementwise kernel gives c.
#pragma once

#include "src/core/machine.hpp"
#include "src/core/plan.hpp"
#include "src/operations/gemm/geometry.hpp"

namespace shapejit::gemm {

/// With k = 1 there is no sum, and the product is an elementwise operation.
void add_outer_plans(const Geometry& geometry, const Machine& machine, Plans& plans);

/// A batch with one a is one product, by the columns of every b. Its sums go to the workspace, and
/// from there to each c.
void add_stacked_plans(const Geometry& geometry, const Machine& machine, Plans& plans);

}  // namespace shapejit::gemm
