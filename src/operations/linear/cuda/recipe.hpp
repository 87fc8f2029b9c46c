#pragma once

#include "src/operations/linear/cuda/tiling.hpp"
#include "src/targets/gpu/recipe.hpp"

namespace shapejit::linear {

/// `others` are the layer at the sampled_extents() of a run-time m, if it has one. Empty if it
/// needs more blocks than a grid has.
std::optional<gpu::Recipe> recipe_of(const Tiling& tiling, const Layer& layer,
                                     std::span<const Layer> others = {});

}  // namespace shapejit::linear
