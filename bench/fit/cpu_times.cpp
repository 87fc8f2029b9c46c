#include "bench/fit/measurements.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "jit/stopwatch.hpp"
#include "src/checking/verify/median.hpp"
#include "src/checking/verify/trial.hpp"

namespace shapejit::bench {

namespace {

/// The rounds that every plan runs in.
constexpr int kHeats = 2;

struct Entrant {
  /// A short call comes after an untimed one, which brings its operands into the caches.
  void time_once() {
    constexpr double kEnoughSeconds = 1e-4;
    constexpr double kLongSeconds = 4e-3;
    const double expected = seconds.empty() ? 0 : seconds.back();
    if (expected < kLongSeconds && estimate < kLongSeconds) launch(nullptr);
    const double calls = std::ceil(kEnoughSeconds / (seconds.empty() ? estimate : expected));
    const Stopwatch watch;
    for (int call = 0; call < calls; ++call) launch(nullptr);
    seconds.push_back(watch.seconds() / calls);
  }
  double best_heat() const { return *std::min_element(seconds.begin(), seconds.begin() + kHeats); }

  std::string plan;
  double estimate;
  verify::Launch launch;
  std::vector<double> seconds{};  ///< In each round, or only in the heats if it was far behind.
};

/// The best plan of each algorithm may be further behind, in case the model misjudges a whole one.
std::vector<Entrant> entrants_of(const verify::Trial& trial) {
  constexpr double kHopeless = 2.2;
  static const Runtime runtime({.cache_dir = "", .threads = 1});
  const std::vector<PlanSummary> ranked = plans(trial.problem(), trial.target());
  std::set<std::string> algorithms;
  std::vector<Entrant> entrants;
  for (const PlanSummary& plan : ranked) {
    const double behind = plan.estimated_seconds / ranked.front().estimated_seconds;
    if (behind > kHopeless * (algorithms.insert(plan.algorithm).second ? kHopeless : 1)) continue;
    entrants.push_back(
        {plan.name, plan.estimated_seconds,
         trial.bind(runtime.compile_plan(trial.problem(), trial.target(), plan.name))});
  }
  return entrants;
}

void race(std::vector<Entrant>& entrants) {
  constexpr int kLeastRounds = 5;
  constexpr int kMostRounds = 21;
  constexpr double kEnoughSeconds = 0.35;
  constexpr double kFarBehind = 1.5;
  const Stopwatch watch;
  double cutoff = INFINITY;
  for (int round = 0;
       round < kLeastRounds || (round < kMostRounds && watch.seconds() < kEnoughSeconds); ++round) {
    if (round == kHeats)
      cutoff =
          kFarBehind * std::ranges::min_element(entrants, {}, &Entrant::best_heat)->best_heat();
    for (Entrant& entrant : entrants) {
      if (round < kHeats || entrant.best_heat() <= cutoff) entrant.time_once();
    }
  }
}

using verify::median;

/// A shared machine's speed drifts. This is each round's time, by the plans that ran in them all.
std::vector<double> paces_of(const std::vector<Entrant>& entrants) {
  const std::size_t rounds =
      std::ranges::min_element(entrants, {}, &Entrant::best_heat)->seconds.size();
  std::vector<double> paces;
  for (std::size_t round = 0; round < rounds; ++round) {
    std::vector<double> shares;
    for (const Entrant& entrant : entrants) {
      if (entrant.seconds.size() == rounds)
        shares.push_back(entrant.seconds[round] / median(entrant.seconds));
    }
    paces.push_back(median(shares));
  }
  return paces;
}

}  // namespace

MeasuredProblem measure_on_cpu(const Problem& problem, const Target& target) {
  const verify::Trial trial(problem, target, {.most_terms = 1});
  std::vector<Entrant> entrants = entrants_of(trial);
  race(entrants);
  const std::vector<double> paces = paces_of(entrants);
  MeasuredProblem measured{problem.line(), target.architecture().name(), {}};
  const auto steady_seconds = [&](const Entrant& finalist) {
    std::vector<double> seconds(paces.size());
    std::ranges::transform(finalist.seconds, paces, seconds.begin(), std::divides());
    return median(seconds);
  };
  const Entrant& leader = *std::ranges::min_element(entrants, {}, &Entrant::best_heat);
  for (const Entrant& entrant : entrants) {
    const double seconds = entrant.seconds.size() == paces.size()
                               ? steady_seconds(entrant)
                               : steady_seconds(leader) * entrant.best_heat() / leader.best_heat();
    measured.record(entrant.plan, seconds);
  }
  return measured;
}

}  // namespace shapejit::bench
