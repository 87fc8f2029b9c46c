#include <algorithm>
#include <random>
#include <set>

#include "bench/fit/measurements.hpp"
#include "bench/turn.hpp"
#include "jit/nvrtc/function.hpp"
#include "src/checking/sweep/checker.hpp"
#include "src/checking/verify/timing.hpp"

namespace shapejit::bench {
namespace {

/// Takes in turns the best plan that is left, the best of a further family, and any that is not far
/// behind. The last two show where the model is wrong.
std::vector<std::string> entrants_of(const std::vector<PlanSummary>& ranked,
                                     const MeasuredProblem& known, std::size_t count) {
  constexpr double kHopelessFamily = 3;
  constexpr double kFarBehind = 1.5;
  std::vector<std::string> best;
  std::vector<std::string> of_families;
  std::vector<std::string> near;
  std::set<std::string> families;
  for (const PlanSummary& plan : ranked) {
    const double behind = plan.estimated_seconds / ranked.front().estimated_seconds;
    const bool leads_family = families.insert(sweep::family_of(plan)).second;
    if (known.microseconds.contains(plan.name) || behind > kHopelessFamily) continue;
    if (behind <= kFarBehind) best.push_back(plan.name);
    if (leads_family) of_families.push_back(plan.name);
  }
  near = best;
  std::ranges::shuffle(near, std::mt19937(ranked.size()));
  std::vector<std::string> chosen;
  for (std::size_t i = 0; i < ranked.size(); ++i) {
    for (const auto* list : {&best, &of_families, &near}) {
      if (i < list->size() && chosen.size() < count && std::ranges::count(chosen, (*list)[i]) == 0)
        chosen.push_back((*list)[i]);
    }
  }
  return chosen;
}

}  // namespace

MeasuredProblem measure_on_gpu(const Problem& problem, const Target& target, MeasuredProblem known,
                               int count) {
  // More would only help the smallest problems, and each has to be packed and captured.
  constexpr int kMostSets = 64;
  const Runtime runtime({.cache_dir = ""});
  std::vector<Kernel> kernels;
  for (const std::string& plan : entrants_of(plans(problem, target), known, count))
    kernels.push_back(runtime.compile_plan(problem, target, plan));
  if (kernels.empty()) return known;
  // Allocating and uploading would disturb another process's times too.
  const Turn turn;
  const verify::Trial trial(problem, target,
                            {.most_terms = 1,
                             .sets = std::min(verify::sets_beyond_l2(problem, target), kMostSets),
                             .zero_points = false});
  const cuda::ShortLivedGraphs promise;
  std::vector<verify::Timer> timers;
  for (const Kernel& kernel : kernels) {
    const auto& timer = timers.emplace_back(verify::make_timer(target, trial.bind_all(kernel)));
    known.record(kernel.plan(), std::min(timer(), timer()));
  }
  return known;
}

}  // namespace shapejit::bench
