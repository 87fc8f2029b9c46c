#include <fmt/format.h>
#include <omp.h>

#include "jit/stopwatch.hpp"
#include "src/checking/sweep/graphs.hpp"
#include "src/checking/sweep/problems.hpp"
#include "src/checking/sweep/workers.hpp"
#include "src/frontends/cli/commands.hpp"
#include "src/frontends/cli/output.hpp"
#include "src/frontends/cli/progress.hpp"

namespace shapejit::cli {
namespace {

constexpr std::size_t kMostFaults = 10;
constexpr std::int64_t kProblemsForAGraph = 20;
constexpr int kCompiledPlansOfARandomProblem = 3;

class Verification {
 public:
  explicit Verification(const Arguments& arguments)
      : arguments_(arguments),
        rules_{arguments.target(), arguments.seed, arguments.plans, arguments.generic} {
    rules_.threads = arguments.runtime.threads.value_or(rules_.threads);
    if (arguments.sources.empty() && arguments.plans == 0)
      rules_.most_compiled = kCompiledPlansOfARandomProblem;
  }

  void check_problems() {
    const bool is_random = arguments_.sources.empty();
    const std::vector<ManifestRow> rows =
        is_random ? std::vector<ManifestRow>() : arguments_.rows();
    const auto problem_at = [&](std::int64_t index) {
      sweep::Random random = random_at(index);
      return is_random ? sweep::random_problem(rules_.target, random) : rows[index].problem;
    };
    problems_ = run(is_random ? arguments_.problems : std::ssize(rows), problem_at,
                    [&](const sweep::Fault& found, Progress& progress) {
                      progress.say(fmt::format("shapejit: {}: {}", found.subject, found.message));
                      const sweep::Fault fault = shrunk(found, rules_);
                      failures_.push_back({{"problem", fault.subject},
                                           {"plan", fault.plan},
                                           {"error", fault.message},
                                           {"found_in", found.subject}});
                    });
  }

  void check_graphs() {
    const auto graph_at = [&](std::int64_t index) {
      sweep::Random random = random_at(~index);
      return sweep::random_graph(rules_.target, random);
    };
    graphs_ = run(arguments_.graphs.value_or(arguments_.problems / kProblemsForAGraph), graph_at,
                  [&](const sweep::Fault& found, Progress& progress) {
                    progress.say("shapejit: in a graph, " + found.message);
                    graph_failures_.push_back({{"graph", found.subject}, {"error", found.message}});
                  });
  }

  std::size_t failed() const { return failures_.size() + graph_failures_.size(); }

  void print_json() const {
    fmt::print("{}", to_text({{"problems", problems_.trials},
                              {"kernels", problems_.kernels},
                              {"graphs", graphs_.trials},
                              {"failed", failed()},
                              {"seed", arguments_.seed},
                              {"seconds", watch_.seconds()},
                              {"failures", failures_},
                              {"graph_failures", graph_failures_}}));
  }

  /// So that the same command can take it.
  void print_manifest() const {
    for (const Json& failure : failures_) {
      const std::string plan = first_line(failure["plan"]);
      fmt::print("{}  # {}{}{}\n", first_line(failure["problem"]), plan, plan.empty() ? "" : ": ",
                 first_line(failure["error"]));
    }
    for (const Json& failure : graph_failures_) {
      std::string statements = failure["graph"];
      if (statements.ends_with('\n')) statements.pop_back();
      fmt::print("# In this graph, {}\n#   {}\n", first_line(failure["error"]),
                 fmt::join(split(statements, "\n"), "\n#   "));
    }
    if (graphs_.trials > 0)
      fmt::print("# {} graphs: {} failed\n", graphs_.trials, graph_failures_.size());
    fmt::print("# {} problems and {} kernels on {} with seed {}, in {:.1f} s: {} failed\n",
               problems_.trials, problems_.kernels, rules_.target.name(), arguments_.seed,
               watch_.seconds(), failed());
  }

 private:
  static std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

  sweep::Random random_at(std::int64_t index) const {
    return sweep::Random(verify::scramble(arguments_.seed) + index);
  }

  template <class TrialAt, class Record>
  sweep::Tally run(std::int64_t count, const TrialAt& trial_at, const Record& record) {
    if (count == 0 || failed() == kMostFaults) return {};
    Progress progress(count);
    return sweep::Campaign{
        .rules = rules_,
        .count = count,
        .check = [&](const sweep::Checker& checker,
                     std::int64_t index) { return checker.check(trial_at(index)); },
        .on_fault =
            [&](const sweep::Fault& fault) {
              record(fault, progress);
              return failed() < kMostFaults;
            },
        .jobs = arguments_.jobs > 0 ? arguments_.jobs : omp_get_num_procs(),
        .on_progress = [&](const sweep::Tally& so_far) { progress.reach(so_far.trials); }}
        .run();
  }

  const Arguments& arguments_;
  Stopwatch watch_;
  sweep::Rules rules_;
  sweep::Tally problems_, graphs_;
  Json failures_ = Json::array(), graph_failures_ = Json::array();
};

}  // namespace

int verify_kernels(const Arguments& arguments) {
  Verification verification(arguments);
  verification.check_problems();
  if (arguments.sources.empty()) verification.check_graphs();
  arguments.json ? verification.print_json() : verification.print_manifest();
  return verification.failed() == 0 ? kDone : kProblemFailed;
}

}  // namespace shapejit::cli
