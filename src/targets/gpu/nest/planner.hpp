#pragma once

#include "src/core/machine.hpp"
#include "src/core/nest_problem.hpp"
#include "src/core/plan.hpp"
#include "src/core/run_time_extent.hpp"

namespace shapejit::gpu {

Plans plan_nest(const NestProblem& problem, const Machine& machine);
/// Null for pooling and resizing, whose taps are constants.
std::unique_ptr<Plan> plan_generic_nest(const NestProblem& problem, const Machine& machine);
std::unique_ptr<Plan> plan_varying_nest(const RunTimeExtent& extent,
                                        const std::function<NestProblem(int64_t)>& problem_at,
                                        const Machine& machine);

}  // namespace shapejit::gpu
