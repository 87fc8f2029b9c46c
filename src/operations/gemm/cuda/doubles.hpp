// Products of f64, which templates/cuda/doubles/ computes.
#pragma once

#include "src/operations/gemm/planners.hpp"

namespace shapejit::gemm {

Plans plan_doubles(const Geometry& geometry, const Machine& machine);
std::unique_ptr<Plan> plan_varying_doubles(const RunTimeExtent& extent, const Resize<Gemm>& resize,
                                           const Machine& machine);

}  // namespace shapejit::gemm
