// Times kernels with a run-time extent against the exact ones, at values from 1 to MOST.
//   shapejit-varying TARGET MOST MANIFEST [FIELD=VALUE]...
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <future>
#include <numeric>
#include <set>

#include "bench/turn.hpp"
#include "shapejit/shapejit.hpp"
#include "src/checking/verify/timing.hpp"

namespace shapejit::bench {
namespace {

using std::int64_t;

/// Evenly spaced by their logarithms, so that few are among those which the planner looks at.
std::set<int64_t> extents_up_to(int64_t most) {
  constexpr int kSteps = 17;
  std::set<int64_t> extents;
  for (int step = 0; step <= kSteps; ++step)
    extents.insert(std::llround(std::pow(most, static_cast<double>(step) / kSteps)));
  return extents;
}

/// The time of the first over that of the second.
double ratio_of(const Kernel& varying, const Kernel& exact, const Problem& problem) {
  const Target& target = exact.target();
  verify::Trial trial(problem, target,
                      {.most_terms = 1 << 22, .sets = verify::sets_beyond_l2(problem, target)});
  std::vector<std::vector<verify::Launch>> launches;
  for (const Kernel& kernel : {varying, exact}) {
    if (const auto verdict = trial.check(kernel); !verdict.failure.empty())
      throw std::runtime_error("wrong result: " + verdict.failure);
    launches.push_back(trial.bind_all(kernel));
  }
  const Turn turn;
  const std::vector<double> seconds = verify::median_seconds(
      {verify::make_timer(target, launches[0]), verify::make_timer(target, launches[1])}, 7);
  fmt::print("{:>8} {:>10.2f} {:>10.2f} {:>6.2f}  {}\n",
             problem.varying(varying.problem().varying_extent()).typical_extent(), seconds[0] * 1e6,
             seconds[1] * 1e6, seconds[0] / seconds[1], exact.plan());
  return seconds[0] / seconds[1];
}

void run(const Target& target, int64_t most, const std::vector<ManifestRow>& rows) {
  const Runtime runtime({.cache_dir = ""});
  std::vector<double> logarithms;
  for (const ManifestRow& row : rows) {
    std::vector<std::pair<Problem, std::future<Kernel>>> exact;
    for (const int64_t extent : extents_up_to(most)) {
      const Problem problem = row.problem.at(extent);
      exact.emplace_back(problem, runtime.compile_async(problem, target));
    }
    const Kernel varying = runtime.compile(row.problem, target);
    fmt::print("{}  # {}\n{:>8} {:>10} {:>10} {:>6}  exact plan\n", row.problem.line(),
               varying.plan(), row.problem.varying_extent(), "us", "exact us", "ratio");
    for (auto& [problem, kernel] : exact)
      logarithms.push_back(std::log(ratio_of(varying, kernel.get(), problem)));
  }
  const double mean =
      std::reduce(logarithms.begin(), logarithms.end()) / static_cast<double>(logarithms.size());
  fmt::print("They take {:.3f} times as long as the exact kernels, and {:.2f} at the worst\n",
             std::exp(mean), std::exp(std::ranges::max(logarithms)));
}

}  // namespace
}  // namespace shapejit::bench

int main(int argc, char** argv) {
  try {
    if (argc < 4) throw std::invalid_argument("usage: TARGET MOST MANIFEST [FIELD=VALUE]...");
    shapejit::bench::run(argv[1], std::stoll(argv[2]),
                         shapejit::read_manifest(argv[3], {argv + 4, argv + argc}));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "shapejit-varying: %s\n", error.what());
    return 2;
  }
}
