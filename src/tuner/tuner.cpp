#include "src/tuner/tuner.hpp"

#include <algorithm>
#include <future>
#include <map>
#include <set>
#include <thread>

#include "jit/nvrtc/function.hpp"
#include "jit/stopwatch.hpp"
#include "src/checking/verify/timing.hpp"
#include "src/core/checks.hpp"

namespace shapejit {
namespace {

/// The best plan of each algorithm, in case the model misjudges a whole one, and then the best of
/// the rest.
std::vector<const Plan*> shortlist(const Plans& ranked, int count) {
  constexpr double kHopeless = 3;
  const double slowest = kHopeless * ranked.front()->estimated_seconds();
  std::vector<const Plan*> chosen;
  std::vector<const Plan*> rest;
  std::set<std::string> algorithms;
  for (const auto& plan : ranked) {
    if (plan->estimated_seconds() > slowest) break;
    (algorithms.insert(plan->algorithm()).second ? chosen : rest).push_back(plan.get());
  }
  chosen.insert(chosen.end(), rest.begin(), rest.end());
  chosen.resize(std::min<std::size_t>(chosen.size(), count));
  return chosen;
}

/// A round of builds that has begun is finished, so there is always one. A plan that fails to build
/// is left out, unless all do.
std::vector<Built> build_within(double seconds, const std::vector<const Plan*>& plans,
                                const std::function<Built(const Plan&)>& build) {
  const Stopwatch watch;
  const std::size_t threads = std::max(std::thread::hardware_concurrency(), 1U);
  std::vector<Built> built;
  std::exception_ptr failure;
  std::size_t next = 0;
  do {
    std::vector<std::future<Built>> round;
    while (next < plans.size() && round.size() < threads) {
      round.push_back(std::async(std::launch::async, build, std::cref(*plans[next++])));
    }
    for (auto& result : round) {
      try {
        built.push_back(result.get());
      } catch (const Error&) {
        failure = std::current_exception();
      }
    }
  } while (next < plans.size() && watch.seconds() < seconds);
  if (built.empty()) std::rethrow_exception(failure);
  return built;
}

}  // namespace

Built fastest_of(const Problem& problem, const Target& target, const Plans& ranked,
                 const TuneOptions& options, const std::function<Built(const Plan&)>& build) {
  require<InvalidArgument>(options.candidates >= 1, "candidates", "must be at least 1, got {}",
                           options.candidates);
  require<InvalidArgument>(options.seconds >= 0, "seconds", "must not be negative, got {}",
                           options.seconds);
  const Stopwatch watch;
  const std::vector<Built> built =
      build_within(options.seconds / 2, shortlist(ranked, options.candidates), build);

  // In a network a layer finds little of its own in L2.
  verify::Trial trial(problem, target,
                      {.most_terms = 1 << 24, .sets = verify::sets_beyond_l2(problem, target)});
  const cuda::ShortLivedGraphs promise;
  std::vector<verify::Timer> timers;
  const Stopwatch first_round;
  // Making a timer runs its kernel, for at least as long as a round will.
  do {
    timers.push_back(verify::make_timer(target, trial.bind_all(built[timers.size()].kernel)));
  } while (timers.size() < built.size() &&
           watch.seconds() + 2 * first_round.seconds() < options.seconds);
  constexpr double kMostRounds = 5;
  const double rounds = (options.seconds - watch.seconds()) / (2 * first_round.seconds());
  const std::vector<double> seconds =
      verify::median_seconds(timers, static_cast<int>(std::clamp(rounds, 1.0, kMostRounds)));

  std::multimap<double, const Built*> by_time;
  for (std::size_t i = 0; i < seconds.size(); ++i) by_time.emplace(seconds[i], &built[i]);
  std::string failure;
  for (const auto& [time, candidate] : by_time) {
    failure = trial.check(candidate->kernel).failure;
    if (failure.empty()) return *candidate;
  }
  throw CompileError("", "every plan that was tried gave a wrong result, such as " + failure);
}

}  // namespace shapejit
