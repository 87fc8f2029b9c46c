// The plan of a product with a run-time extent: a few variants, of which each call takes the one
// that the cost model prefers at its extent.
#pragma once

#include "src/core/plan.hpp"
#include "src/targets/gpu/varying_product.hpp"

namespace shapejit::gpu {

using AddPlans = void (*)(const SharedProduct& product, Plans& plans);

/// `add_plans` is the operation's planner. Null if no variants serve all of the probes.
std::unique_ptr<Plan> varying_plan(const RunTimeExtent& extent, VaryingProduct::Exact exact,
                                   AddPlans add_plans);

}  // namespace shapejit::gpu
