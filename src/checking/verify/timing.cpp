#include "src/checking/verify/timing.hpp"

#include <algorithm>

#include "jit/arithmetic.hpp"
#include "jit/nvrtc/graph.hpp"
#include "jit/stopwatch.hpp"
#include "src/checking/verify/median.hpp"

namespace shapejit::verify {
namespace {

constexpr double kEnoughSeconds = 2e-3;

void launch_rounds(const std::vector<Launch>& launches, int64_t rounds, void* stream) {
  for (int64_t round = 0; round < rounds; ++round) {
    for (const Launch& launch : launches) launch(stream);
  }
}

double wall_seconds(const std::vector<Launch>& launches, int64_t rounds) {
  const Stopwatch watch;
  launch_rounds(launches, rounds, nullptr);
  return watch.seconds();
}

Timer graph_timer(const Target& target, const std::vector<Launch>& launches, int64_t rounds) {
  const auto replay = cuda::capture_timed_graph(
      device_of(target), [&](void* stream) { launch_rounds(launches, rounds, stream); });
  return
      [replay, launches, total = real(rounds * std::ssize(launches))] { return replay() / total; };
}

}  // namespace

Timer make_timer(const Target& target, const std::vector<Launch>& launches, Effort effort) {
  const auto count = std::ssize(launches);
  if (target.is_cuda()) {
    if (effort == Effort::rough) return graph_timer(target, launches, 2);
    // Either dwarfs the few microseconds between a graph and its events.
    constexpr double kEnoughLaunches = 50;
    Timer once = graph_timer(target, launches, 1);
    const auto wanted = static_cast<int64_t>(std::min(kEnoughLaunches, kEnoughSeconds / once()));
    return wanted <= count ? once : graph_timer(target, launches, ceil_div(wanted, count));
  }
  launch_rounds(launches, 1, nullptr);
  int64_t rounds = 1;
  while (effort == Effort::precise && wall_seconds(launches, rounds) < kEnoughSeconds) rounds *= 2;
  return [launches, rounds, total = static_cast<double>(rounds * count)] {
    launch_rounds(launches, 1, nullptr);
    return wall_seconds(launches, rounds) / total;
  };
}

std::vector<double> median_seconds(const std::vector<Timer>& timers, int rounds) {
  std::vector<std::vector<double>> samples(timers.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < timers.size(); ++i) samples[i].push_back(timers[i]());
  }
  std::vector<double> medians;
  std::ranges::transform(samples, std::back_inserter(medians), median);
  return medians;
}

}  // namespace shapejit::verify
