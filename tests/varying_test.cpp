// Problems that leave one extent to each call.
#include <thread>

#include "src/checking/verify/trial.hpp"
#include "tests/sweep.hpp"
#include "tests/tool.hpp"

namespace shapejit::test {
namespace {

std::vector<Problem> varying_problems(int count, const Target& target, Random& random) {
  std::vector<Problem> problems;
  while (std::ssize(problems) < count) {
    const Problem problem = with_run_time_extent(
        random.one_in(3) ? random_gemm(target, random) : random_conv2d(target, random), random);
    if (!problem.varying_extent().empty()) problems.push_back(problem);
  }
  return problems;
}

std::string failure_of(const Kernel& kernel, const Problem& exact) {
  return verify::Trial(exact, kernel.target(),
                       {.guard = verify::Guard::after, .most_terms = 1 << 22})
      .check(kernel)
      .failure;
}

TEST(VaryingProblem, KnowsItsExtent) {
  const Problem signal = "conv2d x=2x8x1x100 k=4 kernel=1x3 VARY=W epilogue=acc*s operands=s:row";
  EXPECT_EQ(signal.varying_extent(), "w");
  EXPECT_EQ(signal.typical_extent(), 100);
  EXPECT_EQ(Problem(signal.line()).varying_extent(), "w");
  EXPECT_EQ(signal.at(7).line(), "conv2d x=2x8x1x7 k=4 kernel=1x3 epilogue=acc*s operands=s:row");
  EXPECT_EQ(signal.varying("batch").at(5).as<Conv2d>()->x.n, 5);
  EXPECT_EQ(signal.varying("").typical_extent(), 0);
}

TEST(VaryingProblem, NormalizingKeepsWhatOtherExtentsNeed) {
  const auto normal = [](const char* line) { return Problem(line).normalized().line(); };
  EXPECT_EQ(normal("gemm m=1 n=4 k=3 lda=3 ldc=9 vary=m"), "gemm m=1 n=4 k=3 ldc=9 vary=m");
  EXPECT_THAT(normal("gemm m=8 n=4 k=3 ta=1 lda=8 vary=m"), HasSubstr("lda=8"));
}

TEST(VaryingProblem, BadOnesAreRefusedWithTheCause) {
  const auto expect = [](const char* line, std::string_view words) {
    expect_error<InvalidProblem>("vary", words, [&] { Problem{line}; });
  };
  expect("gemm m=4 n=4 k=4 vary=n", "m");
  expect("gemm m=4 n=4 k=4 vary=batch", "expected m");
  expect("conv2d x=1x1x4x4 k=1 kernel=1 vary=m", "expected batch or w");
  expect("gemm m=0 n=4 k=4 vary=m", "typical value");
  expect("gemm m=4 n=4 k=4 prepack=a vary=m", "prepack=b");
  expect_error<InvalidProblem>("vary", "no extent that can be left",
                               [] { Problem("transpose shape=2x3").varying("m"); });
  expect_error<InvalidProblem>("vary", "is missing", [] { Problem("gemm m=1 n=1 k=1").at(2); });
}

TEST(VaryingCall, AWrongExtentIsRefusedAndWritesNothing) {
  const Runtime runtime = diskless_runtime();
  const std::vector<float> ones(64, 1);
  std::vector<float> c(64, -1);
  const auto call = [&](const char* line, std::optional<int64_t> extent) {
    const Kernel kernel = runtime.compile(line);
    const Buffer workspace = kernel.make_workspace();
    kernel({.a = ones.data(), .b = ones.data(), .c = c.data()},
           {.workspace = workspace, .extent = extent});
  };
  const char* const line = "gemm m=2 n=3 k=4 ta=1 lda=5 vary=m";
  expect_error<InvalidArgument>("extent", "is missing", [&] { call(line, {}); });
  expect_error<InvalidArgument>("extent", "-1 does not suit", [&] { call(line, -1); });
  expect_error<InvalidArgument>("extent", "lda", [&] { call(line, 6); });
  expect_error<InvalidArgument>("extent", "add vary=", [&] { call("gemm m=2 n=3 k=4", 2); });
  call(line, 0);
  EXPECT_THAT(c, testing::Each(-1));
  call(line, 5);
  EXPECT_EQ(std::ranges::count(c, 4), 15);
}

TEST(VaryingCall, TheWorkspaceHasNoRoomForAHugeCopyThatFewCallsNeed) {
  const Runtime runtime = diskless_runtime();
  const Problem problem = "conv1d x=32x512x8 k=8 kernel=3 x_slope=0.1 vary=w";
  const Kernel kernel = runtime.compile(problem);
  EXPECT_LT(kernel.workspace_size(), 80 << 20);
  const Problem wide = problem.at(1400);
  ASSERT_GT(runtime.compile(wide).workspace_size(), kernel.workspace_size());
  EXPECT_EQ(failure_of(kernel, wide), "");
}

class Varying : public Sweep {};
RUN_ON_ALL_TARGETS(Varying);

TEST_P(Varying, RandomProblems) {
  check(varying_problems(target().is_cuda() ? 120 : 150, target(), random));
}

TEST_P(Varying, OneHandleServesSmallAndLargeExtents) {
  const Runtime runtime = diskless_runtime();
  const std::string type = target().is_cuda() ? " dtype=f16" : "";
  for (const char* line :
       {"gemm m=128 n=768 k=320 tb=1 bias=1 act=gelu vary=m",
        "gemm m=64 n=520 k=1024 prepack=b epilogue=acc*g+s operands=g:row,s:tensor vary=m",
        "conv2d x=8x64x6x5 k=96 kernel=3 pad=1 layout=nhwc residual=1 vary=batch",
        "conv2d x=2x64x1x400 k=64 kernel=1x5 pad=0x2 stride=1x2 layout=nhwc vary=w",
        "conv2d x=2x48x1x400 k=48 kernel=1x7 pad=0x3 groups=48 vary=w"}) {
    const Problem problem = line + type;
    const Kernel kernel = runtime.compile(problem, target());
    const Counters before = runtime.counters();
    for (const int64_t extent : {1, 2, 15, 17, 64, 129})
      EXPECT_EQ(failure_of(kernel, problem.at(extent)), "");
    EXPECT_EQ(failure_of(kernel, problem.at(problem.varying_extent() == "batch" ? 255 : 4099)), "");
    EXPECT_EQ(runtime.counters().compiled, before.compiled);
  }
}

TEST_P(Varying, SharesPackedWeightsWithTheExactKernel) {
  const Runtime runtime = diskless_runtime();
  const Problem problem = "gemm m=96 n=256 k=128 tb=1 prepack=b vary=m";
  const Buffer b = uploaded(target(), std::vector<float>(std::size_t{256} * 128));
  const Packed packed = runtime.compile(problem, target()).pack(b.data());
  for (const int64_t m : {1, 96, 1000})
    EXPECT_TRUE(runtime.compile(problem.at(m), target()).accepts(packed)) << m;
}

TEST_P(Varying, ThreadsCallOneHandleWithManyExtents) {
  const Problem problem = "gemm m=20 n=24 k=16 vary=m";
  const Kernel kernel = diskless_runtime(1).compile(problem, target());
  const auto call_with_all = [&] {
    for (int64_t m = 1; m < 40; ++m) EXPECT_EQ(failure_of(kernel, problem.at(m)), "");
  };
  const std::jthread one(call_with_all);
  const std::jthread other(call_with_all);
}

class VaryingOnGpu : public Sweep {};
RUN_ON_GPU(VaryingOnGpu);

TEST_P(VaryingOnGpu, StandInsAreRight) {
  const Runtime runtime = diskless_runtime();
  const Problem problem = "conv2d x=4x32x9x9 k=40 kernel=3 layout=nhwc dtype=f16 vary=batch";
  const Kernel generic = runtime.compile_generic(problem, target());
  runtime.compile(problem, target());
  for (const int64_t batch : {1, 7}) {
    EXPECT_EQ(failure_of(generic, problem.at(batch)), "");
    EXPECT_EQ(failure_of(runtime.find(problem.at(batch), target()).value(), problem.at(batch)), "");
  }
}

class VaryingCompile : public ToolTest {
 protected:
  static constexpr const char* kTarget = "cuda:sm_90";

  void SetUp() override { SKIP_IF_ABSENT(absence_of_nvrtc()); }
};

TEST_F(VaryingCompile, RandomProblemsHaveFewVariants) {
  Random random = seeded_random();
  for (const char* target : {"cuda:sm_80", kTarget}) {
    for (const Problem& problem : varying_problems(100, target, random))
      EXPECT_LT(std::ranges::count(plans(problem, target).at(0).name, '|'), 4) << problem.line();
  }
}

TEST_F(VaryingCompile, PrewarmedCodeStandsInForEveryExtent) {
  const TempDir kernels;
  const Problem problem = "gemm m=128 n=256 k=64 tb=1 dtype=f16 vary=m";
  const Runtime strict({.cache_dir = kernels.path(), .on_miss = OnMiss::fail});
  EXPECT_FALSE(strict.find(problem.at(37), kTarget));
  EXPECT_EQ(strict.prewarm(problem, kTarget), Origin::compiled);
  EXPECT_EQ(strict.prewarm(problem, kTarget), Origin::disk);
  for (const int64_t m : {1, 37, 128, 5000}) {
    const Kernel found = strict.find(problem.at(m), kTarget).value();
    EXPECT_TRUE(found.is_generic());
    EXPECT_EQ(found.problem().line(), problem.at(m).normalized().line());
    EXPECT_EQ(strict.compile_nowait(problem.at(m), kTarget).plan(), found.plan());
  }
  EXPECT_FALSE(strict.find(problem.at(1).varying("m"), kTarget));
  EXPECT_FALSE(strict.find("gemm m=37 n=256 k=72 tb=1 dtype=f16", kTarget));

  const Runtime lenient({.cache_dir = kernels.path()});
  EXPECT_TRUE(lenient.find(problem.at(9), kTarget).value().is_generic());
  lenient.compile_async(problem.at(9), kTarget).get();
  EXPECT_FALSE(lenient.find(problem.at(9), kTarget).value().is_generic());
}

TEST_F(VaryingCompile, AnExtentOfOneIsFoundThoughItsNormalFormHasFewerStrides) {
  const TempDir kernels;
  const Problem problem =
      "gemm m=8 n=32 k=32 lda=64 dtype=f16 vary=m epilogue=acc*up operands=up:tensor";
  const Runtime strict({.cache_dir = kernels.path(), .on_miss = OnMiss::fail});
  strict.prewarm(problem, kTarget);
  for (const int64_t m : {1, 2}) {
    EXPECT_EQ(strict.find(problem.at(m), kTarget).value().problem().line(),
              problem.at(m).normalized().line());
  }
}

TEST_F(VaryingCompile, PrewarmingRestoresTheWayToItsCode) {
  const TempDir kernels;
  const Problem problem = "gemm m=8 n=32 k=32 dtype=f16 vary=m";
  const auto runtime = [&] { return Runtime({.cache_dir = kernels.path()}); };
  runtime().prewarm(problem, kTarget);
  const auto first_files = kernels.files();
  runtime().prewarm(problem.at(4).varying("m"), kTarget);
  for (const auto& file : kernels.files()) {
    if (std::ranges::count(first_files, file) == 0) remove(file);
  }
  EXPECT_FALSE(runtime().find(problem.at(5), kTarget));
  EXPECT_EQ(runtime().prewarm(problem, kTarget), Origin::disk);
  EXPECT_TRUE(runtime().find(problem.at(5), kTarget));
}

TEST_F(VaryingCompile, IsRecordedPrewarmedAndRefreshed) {
  const TempDir own;
  const std::string line = "gemm m=4 n=32 k=32 dtype=f16 vary=m";
  Runtime({.cache_dir = "", .record = own / "shapes.txt"}).compile(line, kTarget);
  EXPECT_EQ(read_manifest(own / "shapes.txt").at(0).problem.line(), line);
  const std::string cache = fmt::format("--cache {}", (own / "kernels").string());
  for (const std::string& command :
       {fmt::format("prewarm {} --target {}", (own / "shapes.txt").string(), kTarget),
        std::string("prewarm --refresh"), std::string("cache verify")}) {
    const Outcome outcome = run(fmt::format("{} {}", command, cache));
    EXPECT_EQ(outcome.status, 0) << command << outcome.err;
  }
  EXPECT_TRUE(
      Runtime({.cache_dir = own / "kernels"}).find("gemm m=3 n=32 k=32 dtype=f16", kTarget));
}

}  // namespace
}  // namespace shapejit::test
