#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

class LinearSweep : public Sweep {
 protected:
  std::vector<Problem> random_problems(int count) {
    std::vector<Problem> problems;
    while (std::ssize(problems) < count)
      problems.push_back(sweep::drawer_of<Linear>().draw(target(), random));
    return problems;
  }
};
RUN_ON_ALL_TARGETS(LinearSweep);

TEST_P(LinearSweep, RandomProblems) {
  check(random_problems(target().is_cuda() ? 30 : 300), 1);
}

TEST_P(LinearSweep, EveryTypeAndGroupWithTails) {
  std::vector<Problem> problems;
  for (const char* dtype : {"f16", "bf16", "f32"}) {
    if (target().is_cuda() && dtype == std::string_view("f32")) continue;
    for (const int bits : {4, 8}) {
      for (const int group : {0, 32, 64, 128}) {
        problems.emplace_back(
            fmt::format("linear m={} n={} k={} bits={} group={} zeros={} dtype={}",
                        random.pick({1, 13, 70}), random.pick({72, 77}),
                        random.pick({256, 296, 301}), bits, group, random.between(0, 1), dtype));
      }
    }
  }
  check(problems, 0);
}

TEST_P(LinearSweep, RunTimeM) {
  std::vector<Problem> problems = {
      "linear m=20 n=96 k=256 bits=4 group=32 zeros=1 gate=silu ldx=264 dtype=f16 epilogue=acc+s "
      "operands=s:tensor vary=m",
      "linear m=50 n=64 k=128 experts=5 dtype=bf16 vary=m"};
  for (const Problem& problem : random_problems(4))
    problems.push_back(with_run_time_extent(problem, random));
  check(problems, 0);
}

TEST_P(LinearSweep, OneLaunchServesAnyOffsets) {
  constexpr int kRows = 6;
  constexpr int kTerms = 64;
  const Kernel kernel =
      Runtime({.cache_dir = ""})
          .compile("linear m=6 n=1 k=64 experts=3 dtype=bf16 out_dtype=f32", target());
  const auto on_target = [&](const auto& values) {
    Buffer buffer(target(), values.size() * sizeof(values[0]));
    buffer.upload(values.data());
    return buffer;
  };
  // In bf16, x is all 1, and the experts are all 1, 2 and 4.
  std::vector<std::uint16_t> weights;
  for (const std::uint16_t bits : {0x3F80, 0x4000, 0x4080})
    weights.insert(weights.end(), kTerms, bits);
  const Buffer x = on_target(std::vector<std::uint16_t>(std::size_t{kRows} * kTerms, 0x3F80));
  const Buffer w = on_target(weights);
  const std::pair<std::vector<std::int32_t>, std::vector<float>> cases[] = {
      {{1, 4, 6}, {64, 128, 128, 128, 256, 256}},
      {{0, 0, 6}, {256, 256, 256, 256, 256, 256}},
      {{2, 3, 3}, {64, 64, 128, 0, 0, 0}},
      {{4, 2, INT32_MAX}, {64, 64, 64, 64, 256, 256}},
      {{INT32_MIN, -1, 0}, {0, 0, 0, 0, 0, 0}}};
  for (const auto& [ends, expected] : cases) {
    std::vector<float> results(kRows, -1);
    const Buffer y = on_target(results);
    const Buffer offsets = on_target(ends);
    const Buffer workspace = kernel.make_workspace();
    kernel({.x = x.data(), .w = w.data(), .y = y.data(), .named = {{"offsets", offsets.data()}}},
           {workspace});
    y.download(results.data());
    EXPECT_EQ(results, expected);
  }
}

class GpuLinear : public Sweep {};
RUN_ON_GPU(GpuLinear);

TEST_P(GpuLinear, PlansWithTmaOrClusters) {
  if (target().architecture().name() != "cuda:sm_90") return;
  const std::vector<Problem> problems = {
      "linear m=3 n=520 k=2048 bits=4 group=64 zeros=1 dtype=bf16",
      "linear m=40 n=256 k=1024 experts=40 gate=gelu group=128 dtype=e4m3 out_dtype=f16",
      "linear m=21 n=200 k=1024 gate=silu dtype=e4m3 out_dtype=bf16"};
  check_some_plans_with("split", problems, 3);
  check_some_plans_with("wgmma",
                        {"linear m=2300 n=4100 k=256 bits=8 group=128 dtype=f16",
                         "linear m=2300 n=4100 k=400 group=128 dtype=e4m3 out_dtype=bf16",
                         "linear m=3000 n=600 k=264 experts=33 dtype=bf16"},
                        3);
}

TEST_P(GpuLinear, BandsKeepTheirOwnSumsWhenFp8HasOneStep) {
  if (target().architecture().name() != "cuda:sm_90") return;
  const std::vector<Problem> problems = {
      "linear m=130 n=72 k=128 dtype=e4m3 out_dtype=bf16",
      "linear m=130 n=72 k=16 group=128 dtype=e4m3 out_dtype=f16",
      "linear m=20 n=128 k=128 gate=silu dtype=e4m3 out_dtype=f32"};
  EXPECT_GT(check_plans_with("wgmma", problems), 0);
}

// With NVRTC 13.0, some of these plans are right only with jit/nvrtc/ptx_repair.hpp.
TEST_P(GpuLinear, ScalesReachTheirPlaceAfterALongCopyOfWeights) {
  EXPECT_GT(check_plans_with("x4 stages", {"linear m=1 n=98 k=1 bits=8 dtype=f16",
                                           "linear m=7 n=280 k=122 bits=8 group=32 dtype=bf16"}),
            0);
}

TEST(LinearLines, EveryFormatCompilesForEveryArchitecture) {
  const Runtime runtime({.cache_dir = ""});
  for (const char* target : {"cuda:sm_80", "cuda:sm_89", "cuda:sm_90", "cuda:sm_120"}) {
    for (const char* fields :
         {"m=2 bits=4 group=32 zeros=1 dtype=bf16", "m=200 bits=8 gate=silu dtype=f16",
          "m=200 experts=8 dtype=bf16", "m=200 group=128 dtype=e4m3 out_dtype=bf16"}) {
      const Problem problem = fmt::format("linear n=512 k=1024 {}", fields);
      if (problem.as<Linear>()->dtype == DType::e4m3 && target == std::string_view("cuda:sm_80")) {
        expect_error<UnsupportedProblem>("dtype", "sm_89", [&] { plans(problem, target); });
      } else {
        EXPECT_EQ(runtime.compile(problem, target).origin(), Origin::compiled) << fields;
      }
    }
  }
}

TEST(LinearLines, BadOnesAreRefusedByField) {
  const std::array<const char*, 3> cases[] = {
      {"bits=3", "bits", "4 or 8"},
      {"bits=4 group=16", "group", "32, 64, 128"},
      {"group=128", "group", "needs bits"},
      {"zeros=1", "zeros", "needs bits"},
      {"dtype=s8", "dtype", "f32, f16, bf16 or e4m3"},
      {"dtype=e4m3", "out_dtype", "is missing"},
      {"dtype=e4m3 out_dtype=f16 group=32", "group", "expected 128"},
      {"dtype=e4m3 out_dtype=f16 group=128 gate=silu", "n", "block of 128"},
      {"bits=8 w_dtype=f16", "w_dtype", "cannot be combined"},
      {"w_dtype=e4m3", "w_dtype", "cannot have weights"},
      {"bits=8 w_scales_strides=0,0", "w_scales_strides", "only for e4m3"},
      {"ldy=7", "ldy", "at least 8"}};
  for (const auto& [fields, field, words] : cases) {
    const std::string line = fmt::format("linear m=4 n=8 k=256 {}", fields);
    expect_error<InvalidProblem>(field, words, [&] { static_cast<void>(Problem(line)); });
  }
  expect_error<InvalidProblem>("dtype", "linear",
                               [] { static_cast<void>(Problem("gemm m=1 n=1 k=1 dtype=e4m3")); });
  expect_error<UnsupportedProblem>("dtype", "e4m3",
                                   [] { plans("linear m=1 n=1 k=1 dtype=e4m3 out_dtype=f32"); });
  expect_error<UnsupportedProblem>("dtype", "f16, bf16",
                                   [] { plans("linear m=1 n=1 k=1 bits=4", "cuda:sm_90"); });
}

}  // namespace
}  // namespace shapejit::test
