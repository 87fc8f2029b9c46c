// The error of a sum must not grow with its length. Each check includes terms of one sign.
#include <cmath>
#include <limits>

#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

using LongSums = Sweep;
RUN_ON_ALL_TARGETS(LongSums);

/// Every line in each of the target's ways to multiply floats.
std::vector<Problem> in_each_type(const Target& target, const std::vector<std::string>& lines) {
  std::vector<std::string> types = {"dtype=f32"};
  if (target.is_cuda())
    types.insert(types.end(),
                 {"dtype=f16 out_dtype=f32", "dtype=bf16 out_dtype=f32", "dtype=bf16"});
  std::vector<Problem> problems;
  for (const std::string& line : lines) {
    for (const std::string& type : types) problems.emplace_back(fmt::format("{} {}", line, type));
  }
  return problems;
}

int some_plans(const Target& target) {
  return target.is_cuda() ? 6 : 12;
}

TEST_P(LongSums, Products) {
  std::vector<Problem> problems = in_each_type(
      target(), {"gemm m=1 n=1 k=2000000", "gemm m=3 n=40 k=100000 tb=1",
                 "gemm m=2 n=33 k=70001 prepack=b", "gemm m=40 n=72 k=150000 bias=1 residual=1",
                 "gemm m=130 n=264 k=40000 beta=0.5 act=relu", "gemm m=200 n=200 k=1024 tb=1"});
  problems.emplace_back(target().is_cuda() ? "gemm m=64 n=64 k=500000 tb=1 math=tf32"
                                           : "gemm m=7 n=9 k=400000 dtype=f64");
  if (target().is_cuda()) problems.emplace_back("gemm m=40 n=72 k=150000 dtype=f16");
  check(problems, some_plans(target()));
}

TEST_P(LongSums, Convolutions) {
  check(in_each_type(target(), {"conv2d x=1x20000x5x5 k=16 kernel=3x3 layout=nhwc",
                                "conv2d x=1x100000x2x3 k=24 kernel=1x1 bias=1",
                                "conv2d x=1x1x1x50008 k=8 kernel=1x50000",
                                "conv2d x=1x8x33x40 k=16 kernel=31x31 layout=nhwc",
                                "conv2d x=1x32x33x40 k=32 groups=32 kernel=31x31 layout=nhwc",
                                "conv2d x=1x32x33x40 k=32 groups=4 kernel=31x15 layout=nhwc",
                                "conv2d x=1x4x200x300 k=4 groups=4 kernel=199x297"}),
        some_plans(target()));
}

class CpuLongSums : public Sweep {};
RUN_ON_CPUS(CpuLongSums);

TEST_P(CpuLongSums, NarrowProductsAndPlanes) {
  EXPECT_GE(check_plans_with("narrow", {"gemm m=1 n=300 k=200000", "gemm m=33 n=2 k=900000",
                                        "gemm m=5 n=1 k=3000000 ta=1"}),
            3);
  EXPECT_GE(check_plans_with("planar", {"conv2d x=1x200000x2x3 k=2 kernel=1",
                                        "conv2d x=1x70x1x9003 k=1 kernel=1x9000"}),
            2);
}

TEST_P(LongSums, LocallyConnectedLayers) {
  std::vector<Problem> problems = in_each_type(
      target(),
      {"local2d x=8x6000x3x4 k=16 kernel=3x3", "local2d x=2x1x1x20003 k=8 kernel=1x20000"});
  problems.insert(problems.end(), {"local2d_backward_weights x=40000x2x2x3 k=16 kernel=2x2",
                                   "local2d_backward_data x=8x4x3x3 k=20000 kernel=2x2",
                                   "local2d_backward_data x=8x1x79x79 k=2 kernel=40x40"});
  check(problems, 3);
}

TEST_P(LongSums, GenericKernels) {
  const Runtime runtime = diskless_runtime();
  for (const char* problem : {"gemm m=20 n=24 k=100000", "local2d x=8x6000x3x4 k=16 kernel=3x3",
                              "local2d_backward_weights x=40000x2x2x3 k=16 kernel=2x2",
                              "local2d_backward_data x=8x1x79x79 k=2 kernel=40x40"}) {
    EXPECT_EQ(sweep::Trials(problem, target(), 1)
                  .check(runtime.compile_generic(problem, target()))
                  .failure,
              "");
  }
}

// A total's rounding error is carried on, and that of an infinite one would be NaN.
TEST_P(LongSums, StayInfinite) {
  constexpr int64_t kTerms = 300'000;
  const Problem problem = Gemm{.m = 2, .n = 2, .k = kTerms};
  std::vector<float> values(2 * kTerms, 1);
  const Buffer b = uploaded(target(), values);
  values.front() = std::numeric_limits<float>::infinity();
  const Buffer a = uploaded(target(), values);
  const Buffer c(target(), 4 * sizeof(float));
  std::vector<PlanSummary> left = plans(problem, target());
  for (int i = 0; i < some_plans(target()) && !left.empty(); ++i) {
    const Kernel kernel =
        diskless_runtime().compile_plan(problem, target(), draw_plan(left, random));
    const Buffer workspace = kernel.make_workspace();
    kernel({.a = a.data(), .b = b.data(), .c = c.data()}, {.workspace = workspace});
    std::array<float, 4> sums{};
    c.download(sums.data());
    EXPECT_THAT(sums, testing::ElementsAre(INFINITY, INFINITY, kTerms, kTerms)) << kernel.plan();
  }
}

TEST(LongSumsOnCpu, AProductOfFewRowsThatPacksNothingNeedsNoWorkspace) {
  EXPECT_EQ(diskless_runtime()
                .compile_plan("gemm m=1 n=4096 k=14336", "cpu:avx2",
                              "blocked f32 block=1x16x32 a=in_place b=in_place")
                .workspace_size(),
            0);
}

}  // namespace
}  // namespace shapejit::test
