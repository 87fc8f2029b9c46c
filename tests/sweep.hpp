// Runs many problems against their references, with guard pages around every operand.
#pragma once

#include <vector>

#include "src/checking/sweep/checker.hpp"
#include "src/checking/sweep/problems.hpp"
#include "tests/support.hpp"

namespace shapejit::test {

using sweep::Random;

/// Seeded by GoogleTest's --gtest_random_seed, or else with a fixed number.
inline Random seeded_random() {
  return Random(GTEST_FLAG_GET(random_seed));
}

/// A suite whose tests run once for each target, and are skipped on those that are absent.
class Sweep : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override { SKIP_IF_ABSENT(absence_of(target())); }

  /// A GPU has hundreds of plans for a problem, and each takes a compiler.
  static int every_plan() { return target().is_cuda() ? 60 : 1000; }

  static Target target() { return GetParam(); }

  /// Checks each problem's default plan, and as many others picked at random.
  void check(const std::vector<Problem>& problems, int other_plans = 1);
  /// Checks every plan that has the word in its name, and returns how many there were.
  int check_plans_with(std::string_view word, const std::vector<Problem>& problems);

  /// Likewise, but only up to `count` of each problem's, picked at random. Each must have some.
  void check_some_plans_with(std::string_view word, const std::vector<Problem>& problems,
                             int count);

  Random random = seeded_random();
};

std::string name_of_target(const testing::TestParamInfo<const char*>& info);

#define RUN_ON_CPUS(Suite) \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values("cpu:avx2", "cpu:avx512"), name_of_target)
#define RUN_ON_GPU(Suite) \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values("cuda"), name_of_target)
#define RUN_ON_ALL_TARGETS(Suite)                                                        \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values("cpu:avx2", "cpu:avx512", "cuda"), \
                           name_of_target)

/// Empty if its results are right.
inline std::string failure_of(const Kernel& kernel) {
  return verify::Trial(kernel.problem(), kernel.target()).check(kernel).failure;
}

}  // namespace shapejit::test
