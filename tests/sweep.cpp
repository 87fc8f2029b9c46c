#include "tests/sweep.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include <optional>

namespace shapejit::test {
namespace {

/// While it lives, a fault on a guard page prints the problem before the process dies.
class FaultReporter {
 public:
  explicit FaultReporter(const Kernel& kernel, const Problem& problem)
      : message_(fmt::format("\nfault in: {}  # {}\n", problem.line(), kernel.plan())) {
    current = message_;
    previous_ = std::signal(SIGSEGV, report);
  }
  ~FaultReporter() { std::signal(SIGSEGV, previous_); }
  FaultReporter(const FaultReporter&) = delete;
  FaultReporter& operator=(const FaultReporter&) = delete;

 private:
  static void report(int /*signal*/) {
    [[maybe_unused]] const auto written = write(STDERR_FILENO, current.data(), current.size());
    _exit(1);
  }

  static inline std::string_view current;
  std::string message_;
  void (*previous_)(int);
};

struct Attempt {
  const Problem* problem;
  std::string plan;
  std::optional<Kernel> kernel{};
  std::string error{};
};

std::string failure_of(const Attempt& attempt, sweep::Trials& trials) {
  std::string error = attempt.error;
  try {
    if (attempt.kernel) {
      const FaultReporter reporter(*attempt.kernel, *attempt.problem);
      return trials.check(*attempt.kernel).failure;
    }
  } catch (const Error& thrown) {
    error = thrown.what();
  }
  return fmt::format("{}  # {}: {}", attempt.problem->line(), attempt.plan, error);
}

void check_all(std::vector<Attempt>& attempts, const Target& target, Random& random) {
  const Runtime runtime = diskless_runtime();
#pragma omp parallel for schedule(dynamic)
  for (Attempt& attempt : attempts) {
    try {
      attempt.kernel = runtime.compile_plan(*attempt.problem, target, attempt.plan);
    } catch (const std::exception& error) {
      attempt.error = error.what();
    }
  }

  constexpr int kMostReports = 10;
  int failures = 0;
  std::unique_ptr<sweep::Trials> trials;
  const Problem* current = nullptr;
  for (const Attempt& attempt : attempts) {
    if (std::exchange(current, attempt.problem) != attempt.problem)
      trials = std::make_unique<sweep::Trials>(*current, target, random.between(1, 1000));
    if (const std::string failure = failure_of(attempt, *trials); !failure.empty()) {
      ADD_FAILURE() << failure;
      if (++failures == kMostReports) return;
    }
  }
}

}  // namespace

void Sweep::check(const std::vector<Problem>& problems, int other_plans) {
  std::vector<Attempt> attempts;
  for (const Problem& problem : problems) {
    SCOPED_TRACE(problem.line());
    std::vector<PlanSummary> left = plans(problem, target());
    attempts.push_back({&problem, left.front().name});
    left.erase(left.begin());
    for (int i = 0; i < other_plans && !left.empty(); ++i)
      attempts.push_back({&problem, draw_plan(left, random)});
  }
  check_all(attempts, target(), random);
}

void Sweep::check_some_plans_with(std::string_view word, const std::vector<Problem>& problems,
                                  int count) {
  std::vector<Attempt> attempts;
  for (const Problem& problem : problems) {
    std::vector<PlanSummary> left = plans(problem, target());
    std::erase_if(
        left, [&](const PlanSummary& plan) { return plan.name.find(word) == std::string::npos; });
    EXPECT_FALSE(left.empty()) << problem.line() << " has no plan with " << word;
    for (int i = 0; i < count && !left.empty(); ++i)
      attempts.push_back({&problem, draw_plan(left, random)});
  }
  check_all(attempts, target(), random);
}

int Sweep::check_plans_with(std::string_view word, const std::vector<Problem>& problems) {
  const Runtime runtime = diskless_runtime();
  int count = 0;
  for (const Problem& problem : problems) {
    std::optional<sweep::Trials> trials;
    for (const PlanSummary& plan : plans(problem, target())) {
      if (plan.name.find(word) == std::string::npos) continue;
      if (!trials) trials.emplace(problem, target(), random.between(1, 1000));
      EXPECT_EQ(
          failure_of({&problem, plan.name, runtime.compile_plan(problem, target(), plan.name)},
                     *trials),
          "");
      ++count;
    }
  }
  return count;
}

std::string name_of_target(const testing::TestParamInfo<const char*>& info) {
  std::string name = info.param;
  std::ranges::replace(name, ':', '_');
  return name;
}

}  // namespace shapejit::test
