#include "src/targets/gpu/nest/planner.hpp"

#include <algorithm>

#include "src/targets/gpu/nest/stage.hpp"
#include "src/targets/gpu/recipe_variants.hpp"

namespace shapejit::gpu {
namespace {

std::vector<NestChoice> choices_of(const NestStage& stage) {
  if (!stage.own().samples())
    return stage.own().kind == Nest::Kind::copy ? map_choices(stage) : rows_choices(stage);
  std::vector<NestChoice> choices = map_choices(stage);
  if (!as_reduction(stage.own())) return choices;
  const auto reduction = [](NestStage pooling) {
    pooling.change_each([](Nest& nest) { nest = as_reduction(nest).value(); });
    return pooling;
  };
  for (const NestChoice& choice : rows_choices(reduction(stage))) {
    choices.emplace_back([choice, reduction](const NestStage& own, Recipe& recipe) {
      choice(reduction(own), recipe);
    });
  }
  return choices;
}

std::optional<Recipe> recipe_of(const NestChoice& choice, const NestStage& stage) {
  Recipe recipe;
  choice(stage, recipe);
  const auto fits = [](const RecipeStep& step) { return step.shape.blocks <= kMaxExtent; };
  return std::ranges::all_of(recipe.steps, fits) ? std::optional(std::move(recipe)) : std::nullopt;
}

}  // namespace

Plans plan_nest(const NestProblem& problem, const Machine& machine) {
  const NestStage stage(problem, {}, Architecture(machine));
  Plans plans;
  for (const NestChoice& choice : choices_of(stage)) {
    if (auto recipe = recipe_of(choice, stage))
      plans.push_back(plan_of(std::move(*recipe), machine));
  }
  require<UnsupportedProblem>(!plans.empty(), "", "it needs more blocks than a grid has");
  return plans;
}

std::unique_ptr<Plan> plan_generic_nest(const NestProblem& problem, const Machine& machine) {
  if (problem.nest.samples()) return nullptr;
  NestStage stage(problem, {}, Architecture(machine));
  stage.is_generic = true;
  auto recipe = recipe_of(choices_of(stage).front(), stage);
  return recipe ? generic_plan_of(std::move(*recipe), machine) : nullptr;
}

std::unique_ptr<Plan> plan_varying_nest(const RunTimeExtent& extent,
                                        const std::function<NestProblem(int64_t)>& problem_at,
                                        const Machine& machine) {
  const Architecture gpu(machine);
  const int64_t promised = extent.probes.back().extent;
  // A team is sized for the longest row that it may get.
  std::vector<int64_t> bounds = {promised};
  if (problem_at(2).nest.terms() != problem_at(3).nest.terms()) {
    bounds = {2 * extent.typical, 8 * extent.typical};
    std::erase_if(bounds, [&](int64_t bound) { return bound >= promised; });
    bounds.push_back(promised);
  }
  std::vector<RecipeVariant> variants;
  for (const int64_t most : bounds) {
    std::vector<NestProblem> samples;
    for (const int64_t sample : sampled_extents(most)) samples.push_back(problem_at(sample));
    const NestStage usual(problem_at(variants.empty() ? extent.typical : most / 2), samples, gpu);
    const auto recipe_at = [choice = best_of(choices_of(usual), usual), problem_at, samples,
                            gpu](int64_t value) {
      return recipe_of(choice, {problem_at(value), samples, gpu});
    };
    if (!recipe_at(sampled_extents(most).back())) return nullptr;
    variants.push_back({most, recipe_at});
  }
  return plan_of(std::move(variants), extent.typical, machine);
}

}  // namespace shapejit::gpu
