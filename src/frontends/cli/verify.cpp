#include <omp.h>

#include "jit/stopwatch.hpp"
#include "src/checking/sweep/problems.hpp"
#include "src/checking/sweep/workers.hpp"
#include "src/frontends/cli/commands.hpp"
#include "src/frontends/cli/output.hpp"
#include "src/frontends/cli/progress.hpp"

namespace shapejit::cli {
namespace {

constexpr std::size_t kMostFaults = 10;
constexpr int kCompiledPlansOfARandomProblem = 3;

sweep::Campaign campaign_of(const Arguments& arguments) {
  const Target target = arguments.target();
  sweep::Campaign campaign{.rules = {target, arguments.seed, arguments.plans, arguments.generic},
                           .count = arguments.problems,
                           .problem_at = {},
                           .on_fault = {},
                           .jobs = arguments.jobs > 0 ? arguments.jobs : omp_get_num_procs()};
  campaign.rules.threads = arguments.runtime.threads.value_or(campaign.rules.threads);
  if (arguments.sources.empty()) {
    if (arguments.plans == 0) campaign.rules.most_compiled = kCompiledPlansOfARandomProblem;
    campaign.problem_at = [target, seed = arguments.seed](std::int64_t index) {
      sweep::Random random(verify::scramble(seed) + index);
      return sweep::random_problem(target, random);
    };
  } else {
    const std::vector<ManifestRow> rows = arguments.rows();
    campaign.count = std::ssize(rows);
    campaign.problem_at = [rows](std::int64_t index) { return rows[index].problem; };
  }
  return campaign;
}

}  // namespace

int verify_kernels(const Arguments& arguments) {
  const Stopwatch watch;
  sweep::Campaign campaign = campaign_of(arguments);
  Json failures = Json::array();
  sweep::Tally tally;
  {
    Progress progress(campaign.count);
    campaign.on_progress = [&](const sweep::Tally& so_far) { progress.reach(so_far.problems); };
    campaign.on_fault = [&](const sweep::Fault& found) {
      progress.say(fmt::format("shapejit: {}: {}", found.problem.line(), found.message));
      const sweep::Fault fault = shrunk(found, campaign.rules);
      failures.push_back({{"problem", fault.problem.line()},
                          {"plan", fault.plan},
                          {"error", fault.message},
                          {"found_in", found.problem.line()}});
      return failures.size() < kMostFaults;
    };
    tally = campaign.run();
  }
  if (arguments.json) {
    fmt::print("{}", to_text({{"problems", tally.problems},
                              {"kernels", tally.kernels},
                              {"failed", failures.size()},
                              {"seed", arguments.seed},
                              {"seconds", watch.seconds()},
                              {"failures", failures}}));
  } else {
    // A manifest, so that the same command can take it.
    for (const Json& failure : failures) {
      const auto text = [&](const char* key) {
        const std::string all = failure[key];
        return all.substr(0, all.find('\n'));
      };
      fmt::print("{}  # {}{}{}\n", text("problem"), text("plan"), text("plan").empty() ? "" : ": ",
                 text("error"));
    }
    fmt::print("# {} problems and {} kernels on {} with seed {}, in {:.1f} s: {} failed\n",
               tally.problems, tally.kernels, arguments.target().name(), arguments.seed,
               watch.seconds(), failures.size());
  }
  return failures.empty() ? kDone : kProblemFailed;
}

}  // namespace shapejit::cli
