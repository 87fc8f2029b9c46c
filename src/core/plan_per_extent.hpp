// A problem with a run-time extent, where each value can have a plan of its own and need no
// compiler: the CPU's are emitted, and generic ones share their code.
#pragma once

#include "src/core/plan.hpp"
#include "src/core/run_time_extent.hpp"

namespace shapejit {

/// `plan_at` must have a plan for each probe, and all must pack alike.
std::unique_ptr<Plan> plan_per_extent(const RunTimeExtent& extent,
                                      std::function<std::unique_ptr<Plan>(int64_t)> plan_at);

}  // namespace shapejit
