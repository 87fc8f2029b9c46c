#include "bench/race.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <list>
#include <optional>
#include <stdexcept>

#include "bench/roofline.hpp"
#include "bench/turn.hpp"
#include "jit/nvrtc/device.hpp"
#include "jit/stopwatch.hpp"
#include "src/checking/verify/timing.hpp"

namespace shapejit::bench {
namespace {

using verify::Launch;
using verify::Trial;

// Zero points would slow oneDNN, and cuDNN has none.
verify::TrialOptions options_for(const Problem& problem, const RaceRules& rules) {
  return {.most_terms = 1 << 24,
          .sets = rules.cold ? verify::sets_beyond_l2(problem, rules.target) : 1,
          .zero_points = false};
}

/// A peer chooses the weights' order, as it does its other layouts.
Problem with_weights_in_pixel_order(const Problem& problem) {
  const auto is_mixed = [](const auto* conv) {
    return conv != nullptr && conv->layout == Layout::nhwc && conv->w_layout != WeightLayout::ohwi;
  };
  if (!is_mixed(problem.as<Conv2d>()) && !is_mixed(problem.as<Conv>())) return problem;
  return problem.line() + " w_layout=ohwi";
}

/// Like a small elementwise kernel of PyTorch's, it lets no other kernel start early.
Launch foreign_launch(const Target& target) {
  constexpr unsigned kBlocks = 32;
  constexpr unsigned kThreads = 256;
  static const CudaKernel kernel =
      Runtime({.cache_dir = ""})
          .compile_template({.source = R"(extern "C" __global__ void fill(float* y) {
                      y[blockIdx.x * blockDim.x + threadIdx.x] = 1;
                    })",
                             .entry = "fill"},
                            target);
  static const Buffer memory(target, sizeof(float) * kBlocks * kThreads);
  return [](void* stream) {
    kernel({.grid = kBlocks, .block = kThreads, .stream = stream}, memory.data());
  };
}

verify::Timer timer_of(std::vector<Launch> launches, const RaceRules& rules) {
  if (!rules.between_foreign_kernels || !rules.target.is_cuda())
    return verify::make_timer(rules.target, launches);
  const Launch foreign = foreign_launch(rules.target);
  for (Launch& launch : launches) {
    launch = [foreign, own = launch](void* stream) {
      foreign(stream);
      own(stream);
    };
  }
  return [both = verify::make_timer(rules.target, launches),
          alone = verify::make_timer(rules.target, {foreign})] { return both() - alone(); };
}

verify::Timer timer_of(const Contender& contender, const Trial& trial, const RaceRules& rules) {
  std::vector<Launch> launches;
  for (std::size_t set = 0; set < trial.sets().size(); ++set)
    launches.push_back(contender.bind(set));
  return timer_of(launches, rules);
}

/// A small product is called as LIBXSMM's are: through its bare function.
verify::Timer checked_timer(Trial& trial, const Kernel& kernel, const RaceRules& rules) {
  if (const auto verdict = trial.check(kernel); !verdict.failure.empty()) {
    throw std::runtime_error("wrong result: " + verdict.failure);
  }
  const Turn turn;
  if (plain_product(trial) == nullptr || kernel.algorithm() != "one_call") {
    return timer_of(trial.bind_all(kernel), rules);
  }
  const Trial::Placed& placed = trial.sets().front();
  return verify::make_timer(
      trial.target(),
      {[kernel, function = kernel.function(), a = placed.x().pointer(), b = placed.w().pointer(),
        c = placed.y().pointer()](void*) { function(a, b, c); }});
}

/// No other timing makes a winner of a contender that is so many times slower than the best.
constexpr double kHopeless = 4;

struct Entrant {
  Contender contender;
  verify::Timer timer;
  double seconds;
};

/// Some of cuDNN's engines launch a kernel for each of thousands of groups, and a graph of those
/// takes seconds to make.
bool is_worth_capturing(const Launch& launch, double best_seconds, const Target& target) {
  constexpr double kOverhead = 300e-6;
  if (!target.is_cuda()) return true;
  // The first call loads the code.
  for (int call = 0; call < 2; ++call) {
    const Stopwatch watch;
    launch(nullptr);
    cuda::wait(verify::device_of(target), nullptr);
    if (watch.seconds() < kHopeless * best_seconds + kOverhead) return true;
  }
  return false;
}

/// The peer's contenders that come near its best in a rough heat, fastest first by a precise
/// timing.
std::vector<Entrant> ranked_contenders(Peer& peer, const Trial& trial, const RaceRules& rules) {
  const std::vector<Contender> contenders = peer.contenders(trial);
  const Turn turn;
  std::vector<Entrant> entrants;
  double least = INFINITY;
  for (const Contender& contender : contenders) {
    try {
      const Launch launch = contender.bind(0);
      if (!is_worth_capturing(launch, least, trial.target())) continue;
      const auto rough = verify::make_timer(trial.target(), {launch}, verify::Effort::rough);
      const double once = rough();
      entrants.push_back(
          {contender, rough, once > kHopeless * least ? once : std::min(once, rough())});
      least = std::min(least, entrants.back().seconds);
    } catch (const std::runtime_error& error) {
      fmt::print(stderr, "{} ({}) did not run: {}\n", peer.name(), contender.name, error.what());
    }
  }
  const double cutoff = 1.5 * least;
  std::erase_if(entrants, [&](const Entrant& entrant) { return entrant.seconds > cutoff; });
  for (Entrant& entrant : entrants) {
    entrant.timer = timer_of(entrant.contender, trial, rules);
    entrant.seconds = verify::median_seconds({entrant.timer}, 3).front();
  }
  std::ranges::sort(entrants, {}, &Entrant::seconds);
  return entrants;
}

std::optional<Entrant> best_of(Peer& peer, Trial& trial, const RaceRules& rules) {
  // Loose enough for a peer that rounds between the stages, or uses Winograd.
  const bool half = type_of(trial.reference().dtype).is_half() || trial.reference().tf32;
  const verify::Tolerance tolerance{half ? 1e-3 : 1e-5, 1e-3};
  for (const Entrant& entrant : ranked_contenders(peer, trial, rules)) {
    const Launch launch = entrant.contender.bind(0);
    const auto verdict = trial.check(
        [&](void* stream) {
          launch(stream);
          entrant.contender.deliver();
        },
        tolerance);
    if (verdict.failure.empty() || entrant.contender.saturates) return entrant;
    fmt::print(stderr, "{} ({}) is wrong: {}\n", peer.name(), entrant.contender.name,
               verdict.failure);
  }
  return std::nullopt;
}

}  // namespace

Result race(const Runtime& runtime, const Problem& problem,
            const std::vector<std::unique_ptr<Peer>>& peers, const RaceRules& rules) {
  Trial trial(with_weights_in_pixel_order(problem), rules.target, options_for(problem, rules));
  const Kernel kernel = runtime.compile(trial.problem(), rules.target);
  std::vector<Finish> finishes = {{"shapejit", kernel.plan(), 0}};
  std::vector<verify::Timer> timers = {checked_timer(trial, kernel, rules)};
  std::list<Trial> stand_ins;
  for (const auto& peer : peers) {
    if (!problem.epilogue().empty() || !peer->enters(problem)) continue;
    const auto other = peer->stand_in_for(trial.problem());
    Trial& theirs =
        other ? stand_ins.emplace_back(*other, rules.target, options_for(*other, rules)) : trial;
    if (const auto best = best_of(*peer, theirs, rules)) {
      finishes.push_back({peer->name(), best->contender.name, 0});
      timers.push_back(best->timer);
    }
  }
  std::optional<Finish> tuned;
  if (rules.tune) {
    const Kernel winner = runtime.tune(trial.problem(), rules.target);
    tuned = {"shapejit tuned", winner.plan(), 0};
    timers.push_back(checked_timer(trial, winner, rules));
  }
  const Turn turn;
  const verify::Timer roofline = make_roofline(trial);
  if (roofline) {
    // After a burst of FMAs a core is slower for a while. That would fall on the first contender.
    timers.emplace_back([roofline, first = timers.front(), on_cpu = !rules.target.is_cuda()] {
      const double own = roofline();
      if (on_cpu) first();
      return own;
    });
  }
  const std::vector<double> seconds = verify::median_seconds(timers, rules.rounds);
  for (std::size_t i = 0; i < finishes.size(); ++i) finishes[i].seconds = seconds[i];
  if (tuned) tuned->seconds = seconds[finishes.size()];
  return {finishes, tuned, roofline ? seconds.back() : 0};
}

}  // namespace shapejit::bench
