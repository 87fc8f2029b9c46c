#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

class AttentionSweep : public Sweep {
 protected:
  std::vector<Problem> random_problems(int count) {
    std::vector<Problem> problems;
    while (std::ssize(problems) < count)
      problems.push_back(sweep::drawer_of<Attention>().draw(target(), random));
    return problems;
  }

  static Problem in_the_usual_type(const std::string& line) {
    return line + (target().is_cuda() ? " dtype=f16" : "");
  }
};
RUN_ON_ALL_TARGETS(AttentionSweep);

TEST_P(AttentionSweep, RandomProblems) {
  check(random_problems(target().is_cuda() ? 40 : 80), target().is_cuda() ? 1 : 4);
}

TEST_P(AttentionSweep, RunTimeExtents) {
  std::vector<Problem> problems = {
      in_the_usual_type(
          "attention batch=2 heads=2 queries=40 width=32 mask=boolean mask_axes=0,3 "
          "q_strides=32x192 k_strides=32x192 v_strides=32x192 y_strides=32x64 vary=queries"),
      in_the_usual_type("attention heads=4 kv_heads=2 queries=1 keys=300 width=64 vary=keys")};
  for (const Problem& problem : random_problems(8))
    problems.push_back(with_run_time_extent(problem, random));
  check(problems, 0);
}

TEST_P(AttentionSweep, LongSequencesAndManyTiles) {
  check({in_the_usual_type("attention heads=4 kv_heads=1 queries=1 keys=40001 width=128 scale=1"),
         in_the_usual_type("attention heads=1 queries=1100 width=128 causal=1 scale=0.5"),
         in_the_usual_type("attention batch=30 heads=12 queries=150 width=64 scale=1")},
        3);
}

class GpuAttention : public AttentionSweep {};
RUN_ON_GPU(GpuAttention);

TEST_P(GpuAttention, PlansWithTmaOrSlices) {
  check_some_plans_with(
      "slices",
      {"attention batch=2 heads=6 kv_heads=2 queries=2 keys=1111 width=80 dtype=bf16 mask=boolean",
       "attention heads=2 queries=20 keys=900 width=32 scale=2"},
      3);
  if (target().architecture().name() != "cuda:sm_90") return;
  check_some_plans_with(
      "tma",
      {"attention batch=9 heads=16 kv_heads=4 queries=300 width=64 dtype=f16 scale=2",
       "attention heads=3 queries=400 width=128 dtype=bf16 causal=1 scale=1",
       "attention batch=2 heads=2 queries=200 keys=334 width=40 dtype=f16 mask=additive",
       "attention heads=2 queries=260 keys=131 width=96 dtype=f16 mask=boolean causal=1"},
      5);
}

TEST(AttentionLines, EqualProblemsHaveOneNormalForm) {
  EXPECT_EQ(
      Problem("attention heads=2 kv_heads=2 queries=8 keys=8 width=16 scale=0.25 q_strides=128x16")
          .normalized()
          .line(),
      "attention heads=2 queries=8 width=16");
  EXPECT_EQ(Problem("attention batch=2 heads=3 queries=4 width=16 mask=boolean mask_axes=0,3")
                .normalized()
                .line(),
            "attention batch=2 heads=3 queries=4 width=16 mask=boolean mask_strides=4,0,0,1");
}

TEST(AttentionLines, BadOnesAreRefusedByField) {
  const std::array<const char*, 3> cases[] = {
      {"heads=6 kv_heads=4", "kv_heads", "must divide"},
      {"keys=0", "keys", "at least 1"},
      {"scale=inf", "scale", "finite"},
      {"mask_axes=3", "mask", "is missing"},
      {"mask=boolean mask_strides=1,1", "mask_strides", "BATCHxHEADxQUERYxKEY"},
      {"q_strides=16", "q_strides", "HEADxTOKEN"},
      {"y_strides=0x8", "y_strides", "overlaps itself"},
      {"dtype=s8", "dtype", "f32, f16 or bf16"},
      {"vary=keys", "vary", "batch or queries"}};
  for (const auto& [fields, field, words] : cases) {
    const std::string line = fmt::format("attention queries=4 width=16 {}", fields);
    expect_error<InvalidProblem>(field, words, [&] { static_cast<void>(Problem(line)); });
  }
  expect_error<UnsupportedProblem>("width", "128",
                                   [] { plans("attention queries=4 width=256", "cuda:sm_90"); });
}

}  // namespace
}  // namespace shapejit::test
