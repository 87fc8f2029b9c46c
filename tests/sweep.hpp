// Runs many problems against their references, with guard pages around every operand.
#pragma once

#include <algorithm>
#include <random>
#include <vector>

#include "tests/support.hpp"

namespace shapejit::test {

/// Seeded by GoogleTest's --gtest_random_seed, or else with a fixed number.
class Random {
 public:
  Random();

  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(engine_() % static_cast<std::uint64_t>(most - least + 1));
  }
  bool one_in(int64_t odds) { return between(1, odds) == 1; }

  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[between(0, std::ssize(values) - 1)];
  }

  template <class Op>
  void choose_epilogue(Op& op) {
    op.bias = one_in(2);
    op.residual = one_in(3);
    op.act = one_in(3) ? Activation::none : static_cast<Activation>(between(1, 6));
  }

  template <class Op>
  void choose_gpu_floats(Op& op) {
    op.dtype = pick({DType::f16, DType::f16, DType::bf16, DType::f32, DType::f32});
    if (op.dtype == DType::f32 && one_in(3)) op.math = Math::tf32;
    if (one_in(8)) op.out_dtype = pick({DType::f16, DType::bf16, DType::f32});
    if (one_in(8)) op.align = pick({size_of(op.dtype), 4, 8});
  }

  template <class Op>
  void make_quantized(Op& op) {
    op.math = Math::strict;
    op.dtype = pick({DType::s8, DType::u8});
    op.out_dtype = pick({DType::s8, DType::u8, DType::s32, DType::f32});
    if (op.out_dtype == DType::s32) op.act = std::min(op.act, Activation::relu);
  }

 private:
  std::mt19937_64 engine_;
};

/// Removes one of the plans and returns its name. Every algorithm among them is as likely.
std::string draw_plan(std::vector<PlanSummary>& plans, Random& random);

/// A suite whose tests run once for each target, and are skipped on those that are absent.
class Sweep : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override { SKIP_IF_ABSENT(absence_of(target())); }

  /// A GPU has hundreds of plans for a problem, and each takes a compiler.
  static int every_plan() { return target().is_cuda() ? 60 : 1000; }

  static Target target() { return GetParam(); }

  /// Checks each problem's default plan, and as many others picked at random.
  void check(const std::vector<Problem>& problems, int other_plans = 1);

  Random random;
};

std::string name_of_target(const testing::TestParamInfo<const char*>& info);

#define RUN_ON_CPUS(Suite) \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values("cpu:avx2", "cpu:avx512"), name_of_target)
#define RUN_ON_GPU(Suite) \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values("cuda"), name_of_target)
#define RUN_ON_ALL_TARGETS(Suite)                                                        \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values("cpu:avx2", "cpu:avx512", "cuda"), \
                           name_of_target)

}  // namespace shapejit::test
