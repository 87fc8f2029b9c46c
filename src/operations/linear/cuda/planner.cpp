#include <algorithm>

#include "src/core/operation.hpp"
#include "src/operations/linear/cuda/recipe.hpp"
#include "src/operations/linear/planners.hpp"
#include "src/targets/gpu/formula.hpp"
#include "src/targets/gpu/recipe_variants.hpp"

namespace shapejit::linear {
namespace {

Layer checked_layer(const Geometry& g, const Machine& machine, bool m_varies) {
  const Linear& op = g.op;
  require<UnsupportedProblem>(op.dtype != DType::f32, "dtype",
                              "on CUDA it must be f16, bf16 or e4m3");
  require<UnsupportedProblem>(!g.is_fp8() || machine.sm() >= 89, "dtype",
                              "e4m3 needs sm_89 or later");
  require<UnsupportedProblem>(!op.w_dtype, "w_dtype",
                              "on CUDA weights of floats must have x's type");
  require<UnsupportedProblem>(!op.prepack, "prepack", "CUDA reads weights of floats in place");
  require<UnsupportedProblem>(g.is_low_bit() || g.w().back().stride == 1, "w_strides",
                              "on CUDA the terms of a row must adjoin");
  gpu::FormulaCost::of(g.formula.get(), op.dtype);
  return {g, alignment_of(op, machine), gpu::Architecture(machine), m_varies};
}

}  // namespace

Plans plan_on_cuda(const Geometry& geometry, const Machine& machine) {
  const Layer layer = checked_layer(geometry, machine, false);
  Plans plans;
  for (const Tiling& tiling : tilings_of(layer)) {
    if (auto recipe = recipe_of(tiling, layer))
      plans.push_back(gpu::plan_of(std::move(*recipe), machine));
  }
  require<UnsupportedProblem>(!plans.empty(), "m", "the output needs more blocks than a grid has");
  return plans;
}

std::unique_ptr<Plan> varying_plan_on_cuda(const RunTimeExtent& extent,
                                           const Resize<Linear>& resize, const Machine& machine) {
  const auto layer_at = [resize, machine](int64_t m) {
    const auto [op, formula] = resize(m);
    return checked_layer(Geometry(op, formula), machine, true);
  };
  const int64_t promised = extent.probes.back().extent;
  std::vector<Layer> samples;
  std::ranges::transform(gpu::sampled_extents(promised), std::back_inserter(samples), layer_at);
  std::vector<gpu::RecipeVariant> variants;
  // A few tokens of each matrix wait for memory, and many for the tensor cores.
  for (const int64_t tokens : {16, 64, 256, 4096}) {
    const int64_t matrices = samples.front().matrices();
    const int64_t most =
        tokens == 4096 ? promised : std::min(promised, tokens * matrices / (matrices > 1 ? 2 : 1));
    const bool has_typical =
        extent.typical <= most && (variants.empty() || extent.typical > variants.back().most);
    const Layer usual = layer_at(has_typical && tokens == 4096
                                     ? std::max(extent.typical, std::min<int64_t>(most, 1024))
                                     : std::min(most, tokens * matrices));
    const Tiling best = std::ranges::min(tilings_of(usual), {},
                                         [&](const Tiling& one) { return seconds_of(one, usual); });
    const auto recipe_at = [best, layer_at, samples](int64_t m) {
      return recipe_of(best, layer_at(m), samples);
    };
    if (!recipe_at(gpu::sampled_extents(most).back())) return nullptr;
    variants.push_back({most, recipe_at});
    if (most == promised) break;
  }
  return gpu::plan_of(std::move(variants), extent.typical, machine);
}

}  // namespace shapejit::linear
