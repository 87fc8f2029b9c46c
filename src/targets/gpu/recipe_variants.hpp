// Plans for a run-time extent, in which a few recipes share its range.
#pragma once

#include "src/core/run_time_extent.hpp"
#include "src/targets/gpu/recipe.hpp"

namespace shapejit::gpu {

/// The steps of its recipes may differ only in their numbers, launch shapes and addresses.
using RecipeAt = std::function<std::optional<Recipe>(int64_t extent)>;

/// One way to serve the values of a run-time extent up to `most`.
struct RecipeVariant {
  int64_t most;
  RecipeAt recipe_at;
};

/// The values at which a variant's numbers are compared. What is affine in the extent and the same
/// at these is the same at all.
inline std::array<int64_t, 3> sampled_extents(int64_t most) {
  return {2, 3, std::max<int64_t>(most, 4)};
}

/// The variants are in order, and the last also tries any larger value.
std::unique_ptr<Plan> plan_of(std::vector<RecipeVariant> variants, int64_t typical,
                              const Machine& machine);

/// With one variant for the values around the typical one, and one for those far beyond. Null if
/// either cannot serve the whole range.
std::unique_ptr<Plan> plan_near_and_far(const RunTimeExtent& extent,
                                        const std::function<RecipeAt(int64_t usual)>& best_for,
                                        const Machine& machine);

}  // namespace shapejit::gpu
