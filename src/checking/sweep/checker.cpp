#include "src/checking/sweep/checker.hpp"

#include <algorithm>
#include <map>
#include <thread>

#include "shapejit/error.hpp"

namespace shapejit::sweep {
namespace {

constexpr std::string_view kGeneric = "generic";
constexpr int64_t kMostTerms = 1 << 24;

/// OpenMP's idle threads would spin, on cores that other checkers need.
class FreshThreads final : public Executor {
 public:
  explicit FreshThreads(int count) : count_(count) {}

  int threads() const override { return count_; }

  void run(int count, Task task, const void* context) override {
    std::vector<std::jthread> helpers;
    for (int index = 1; index < count; ++index) helpers.emplace_back(task, context, index);
    task(context, 0);
  }

 private:
  int count_;
};

/// The least value that is valid, and some up to four times the typical one.
std::vector<Problem> at_other_extents(const Problem& problem, Random random) {
  std::vector<Problem> exact;
  if (problem.varying_extent().empty()) return exact;
  const auto add = [&](int64_t extent) {
    try {
      exact.push_back(problem.at(extent));
    } catch (const InvalidProblem&) {
      return false;
    }
    return true;
  };
  const int64_t typical = problem.typical_extent();
  for (int64_t extent = 1; !add(extent);) ++extent;
  for (const int64_t most : {int64_t{17}, typical, 2 * typical, 4 * typical})
    add(random.between(1, most));
  return exact;
}

/// The default plan and then the others at random, or those of the suspect's algorithm by likeness.
std::vector<std::string> plans_in_order(const Problem& problem, const Rules& rules) {
  std::vector<PlanSummary> left = plans(problem, rules.target);
  std::vector<std::string> names;
  if (rules.suspect.empty()) {
    names.push_back(left.front().name);
    left.erase(left.begin());
    Random random(rules.seed + left.size());
    while (!left.empty()) names.push_back(draw_plan(left, random));
    return names;
  }
  std::ranges::stable_sort(left, std::greater(), [&](const PlanSummary& plan) {
    return std::ranges::mismatch(plan.name, rules.suspect).in1 - plan.name.begin();
  });
  for (const PlanSummary& plan : left) {
    if (plan.algorithm == left.front().algorithm && rules.suspect != kGeneric)
      names.push_back(plan.name);
  }
  return names;
}

}  // namespace

std::string draw_plan(std::vector<PlanSummary>& plans, Random& random) {
  std::map<std::string, std::vector<int64_t>> by_family;
  for (int64_t i = 0; i < std::ssize(plans); ++i) {
    by_family[family_of(plans[i])].push_back(i);
  }
  const auto& indices =
      std::next(by_family.begin(), random.between(0, std::ssize(by_family) - 1))->second;
  const auto chosen = plans.begin() + indices[random.between(0, std::ssize(indices) - 1)];
  std::string name = chosen->name;
  plans.erase(chosen);
  return name;
}

Trials::Trials(const Problem& problem, const Target& target, std::uint64_t seed) {
  const verify::TrialOptions options[] = {
      {.seed = seed, .guard = verify::Guard::after, .most_terms = kMostTerms},
      {.seed = seed,
       .guard = verify::Guard::before,
       .in_place = true,
       .values = verify::Values::one_sign,
       .most_terms = kMostTerms}};
  for (const verify::TrialOptions& each : options) trials_.emplace_back(problem, target, each);
  for (const Problem& exact : at_other_extents(problem, Random(seed)))
    trials_.emplace_back(exact, target, options[trials_.size() % 2]);
}

verify::Verdict Trials::check(const Kernel& kernel) {
  verify::Verdict verdict;
  for (verify::Trial& trial : trials_) {
    verdict = trial.check(kernel);
    if (!verdict.fault.empty()) break;
  }
  return verdict;
}

Checker::Checker(Rules rules, Starting starting)
    : rules_(std::move(rules)),
      starting_(std::move(starting)),
      runtime_({.cache_dir = "",
                .cache_path = std::vector<std::filesystem::path>(),
                .on_miss = OnMiss::compile,
                .record = "",
                .executor = std::make_shared<FreshThreads>(rules_.threads)}) {}

std::string Checker::check(const Problem& problem) const {
  const std::string line = problem.line();
  starting_(line, "");
  const std::vector<std::string> names = plans_in_order(problem, rules_);
  Trials trials(problem, rules_.target, rules_.seed);
  const auto failure_of = [&](const Kernel& kernel) { return trials.check(kernel).fault; };

  int compiled = 0;
  for (const std::string& name : names) {
    starting_(line, name);
    const Kernel kernel = runtime_.compile_plan(problem, rules_.target, name);
    if (std::string failure = failure_of(kernel); !failure.empty()) return failure;
    if (kernel.origin() == Origin::compiled && ++compiled == rules_.most_compiled) break;
  }
  if (rules_.suspect.empty() ? !rules_.generic || compiled == 0 : rules_.suspect != kGeneric)
    return {};
  starting_(line, std::string(kGeneric));
  return failure_of(runtime_.compile_generic(problem, rules_.target));
}

std::string Checker::check(const GraphTrial& graph) const {
  starting_(graph.text(), "");
  return graph.check(runtime_, rules_.target);
}

}  // namespace shapejit::sweep
