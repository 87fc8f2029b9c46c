// Times a network's layers with expressions, in turns with `residual=1 act=relu`.
//   shapejit-expressions TARGET MANIFEST [FIELD=VALUE]...
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <deque>

#include "bench/turn.hpp"
#include "shapejit/shapejit.hpp"
#include "src/checking/verify/timing.hpp"

namespace shapejit::bench {
namespace {

/// Two fields each. The others are compared with the first.
constexpr std::array<std::array<const char*, 2>, 8> kForms{{
    {"act=relu", "residual=1"},
    {"epilogue=relu(acc*g+h+s)", "operands=g:channel,h:channel,s:tensor"},
    {"epilogue=silu(acc)*s", "operands=s:tensor"},
    {"epilogue=tanh(acc)*s", "operands=s:tensor"},
    {"epilogue=erf(acc)*s", "operands=s:tensor"},
    {"epilogue=log(abs(acc)+1)*s", "operands=s:tensor"},
    {"epilogue=acc+sin(a*acc)*sin(a*acc)/a+s", "operands=a:channel,s:tensor"},
    {"epilogue=gelu_tanh(acc*g+h)*where(s>0,s,0.1*s)+acc/2",
     "operands=g:channel,h:channel,s:tensor"},
}};

std::vector<double> seconds_in_turns(const std::vector<Kernel>& kernels) {
  // All the forms' operands together must fit a device.
  constexpr int kMostSets = 4;
  const Target& target = kernels.front().target();
  std::deque<verify::Trial> trials;
  std::vector<verify::Timer> timers;
  for (const Kernel& kernel : kernels) {
    const int sets = std::min(verify::sets_beyond_l2(kernel.problem(), target), kMostSets);
    verify::Trial& trial = trials.emplace_back(
        kernel.problem(), target, verify::TrialOptions{.most_terms = 1 << 22, .sets = sets});
    if (const auto verdict = trial.check(kernel); !verdict.failure.empty())
      throw std::runtime_error("wrong result: " + verdict.failure);
    timers.push_back(verify::make_timer(target, trial.bind_all(kernel)));
  }
  const Turn turn;
  return verify::median_seconds(timers, 21);
}

void run(const Target& target, const char* manifest, const std::vector<std::string>& fields) {
  const Runtime runtime({.cache_dir = "", .threads = 1});
  std::vector<std::vector<ManifestRow>> lists;
  for (const auto& form : kForms) {
    std::vector<std::string> overrides = fields;
    overrides.insert(overrides.end(), form.begin(), form.end());
    lists.push_back(read_manifest(manifest, overrides));
  }
  std::array<double, kForms.size()> sums{};
  std::array<double, kForms.size()> worst{};
  for (std::size_t row = 0; row < lists.front().size(); ++row) {
    std::vector<Kernel> kernels;
    kernels.reserve(lists.size());
    for (const auto& list : lists) kernels.push_back(runtime.compile(list[row].problem, target));
    const std::vector<double> seconds = seconds_in_turns(kernels);
    for (std::size_t form = 0; form < kForms.size(); ++form) {
      sums[form] += seconds[form] * static_cast<double>(lists.front()[row].count);
      worst[form] = std::max(worst[form], seconds[form] / seconds.front());
    }
  }
  fmt::print("{:>10} {:>6} {:>6}\n", "us", "ratio", "worst");
  for (std::size_t form = 0; form < kForms.size(); ++form)
    fmt::print("{:>10.1f} {:>6.2f} {:>6.2f}  {}\n", sums[form] * 1e6, sums[form] / sums.front(),
               worst[form], kForms[form].front());
}

}  // namespace
}  // namespace shapejit::bench

int main(int argc, char** argv) {
  try {
    if (argc < 3) throw std::invalid_argument("usage: TARGET MANIFEST [FIELD=VALUE]...");
    shapejit::bench::run(argv[1], argv[2], {argv + 3, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "shapejit-expressions: %s\n", error.what());
    return 2;
  }
}
