// Chooses the few plans that between them are fast at every value of a run-time extent.
#pragma once

#include "src/targets/gpu/route.hpp"
#include "src/targets/gpu/varying_plan.hpp"

namespace shapejit::gpu {

struct Variant {
  /// Null if it cannot serve the product.
  std::unique_ptr<Plan> plan_for(const SharedProduct& product) const;

  std::shared_ptr<const TemplatePlan> plan;
  std::string copied;  ///< As Route::copied().
  int64_t home;        ///< The extent that it was planned for.
};

/// All pack alike, and the first is the fastest at the typical extent. Empty if none will do.
std::vector<Variant> choose_variants(const RunTimeExtent& extent, const VaryingProduct& product,
                                     AddPlans add_plans);

}  // namespace shapejit::gpu
