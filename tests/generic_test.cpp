// Generic kernels, and the calls that do not wait for a compiler.
#include <latch>
#include <set>
#include <thread>

#include "src/checking/verify/trial.hpp"
#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

Problem compiled_problem(int number, const Target& target, Random& random) {
  if (number % 4 == 0) return random_transpose(target, random);
  if (number % 4 == 1 || !target.is_cuda()) return random_local2d(target, random);
  if (number % 4 == 3) return random_conv2d(target, random);
  // f64 has no generic code on a GPU.
  Problem problem = random_gemm(target, random);
  while (problem.as<Gemm>()->dtype == DType::f64) problem = random_gemm(target, random);
  return problem;
}

/// Asks until the background has done its work.
Kernel once_specialized(const Runtime& runtime, const Problem& problem, const Target& target = {}) {
  Kernel kernel = runtime.compile_nowait(problem, target);
  for (int tries = 0; kernel.is_generic() && tries < 6000; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    kernel = runtime.compile_nowait(problem, target);
  }
  return kernel;
}

class Generic : public Sweep {};
RUN_ON_ALL_TARGETS(Generic);

TEST_P(Generic, RandomProblems) {
  const Runtime runtime = diskless_runtime();
  std::vector<Problem> problems;
  // On a GPU, every third takes a compiler.
  for (int i = 0; i < (target().is_cuda() ? 240 : 600); ++i)
    problems.push_back(compiled_problem(i, target(), random));
#pragma omp parallel for schedule(dynamic)
  for (const Problem& problem : problems)
    EXPECT_NO_THROW(runtime.compile_generic(problem, target()));
  for (const Problem& problem : problems) {
    SCOPED_TRACE(problem.line());
    const Kernel kernel = runtime.compile_generic(problem, target());
    EXPECT_TRUE(kernel.is_generic() || kernel.plan() == "nothing");
    verify::Trial trial(problem, target(),
                        {.guard = random.pick({verify::Guard::before, verify::Guard::after}),
                         .in_place = random.one_in(2),
                         .most_terms = 1 << 22});
    ASSERT_EQ(trial.check(kernel).failure, "");
  }
}

TEST_P(Generic, LargeTransposes) {
  for (const char* line :
       {"transpose shape=1100x1001", "transpose shape=5x67x130x110 perm=0,2,3,1 dtype=u8"})
    EXPECT_EQ(failure_of(diskless_runtime().compile_generic(line, target())), "");
}

TEST_P(Generic, StandsInUntilTheSpecializedKernelIsReady) {
  const TempDir folder;
  const Runtime runtime({.cache_dir = folder.path()});
  const Problem problem = "local2d x=3x5x9x9 k=10 kernel=3x3 bias=1 act=relu";
  const Kernel first = runtime.compile_nowait(problem, target());
  const Kernel later = once_specialized(runtime, problem, target());
  EXPECT_TRUE(first.is_generic());
  EXPECT_FALSE(later.is_generic());
  EXPECT_EQ(later.plan(), plans(problem, target()).front().name);
  EXPECT_EQ(failure_of(first), "");
  EXPECT_EQ(failure_of(later), "");
  EXPECT_EQ(Runtime({.cache_dir = folder.path()}).compile_nowait(problem, target()).plan(),
            later.plan());
}

class GenericCompile : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override { SKIP_IF_ABSENT(absence_of_nvrtc()); }
};
INSTANTIATE_TEST_SUITE_P(For, GenericCompile, testing::Values("cuda:sm_80", "cuda:sm_90"),
                         name_of_target);

TEST_P(GenericCompile, OnePrewarmServesEveryShapeOfItsKind) {
  const TempDir folder;
  const Runtime strict({.cache_dir = folder.path(), .on_miss = OnMiss::fail});
  const std::pair<const char*, const char*> kinds[] = {
      {"conv2d x=1x64x56x56 k=64 kernel=1 layout=nhwc dtype=f16",
       "conv2d x={1,3}x{6,48}x31x17 k={6,24} kernel={1,5x3} stride=2 pad=2 groups={1,3} "
       "layout=nhwc dtype=f16 bias=1 residual={0,1} act={none,gelu}"},
      {"conv2d x=2x8x8x8 k=8 kernel=3 layout=nchw4 dtype=s8 per_sample=1",
       "conv2d x=5x{3,64}x9x9 k=7 kernel={1,3} w_layout={oihw,ohwi} layout=nchw4 dtype=s8 "
       "per_sample=1"},
      {"gemm m=8 n=8 k=8 tb=1 prepack=b",
       "gemm m={1,77,4000000} n={5,768} k={1,768} tb=1 prepack=b alpha=2 beta={0,1} batch={1,3}"},
      {"local2d x=1x1x5x5 k=1 kernel=3",
       "local2d x={1,70}x6x20x20 k={2,32} kernel=3 stride={1,3} groups=2 flip=1"},
      {"local2d_backward_data x=1x1x5x5 k=1 kernel=3",
       "local2d_backward_data x=9x6x20x20 k=4 kernel=5 stride={1,3}"},
      {"local2d_backward_weights x=1x1x5x5 k=1 kernel=3",
       "local2d_backward_weights x=9x6x20x20 k={3,4} kernel=5"},
      {"transpose shape=5x7 dtype=s8",
       "transpose shape=2x{3,11}x4x5 from=nchw to={nhwc,nchw8} dtype=u8"}};
  for (const auto& [prewarmed, unseen] : kinds) {
    const std::vector<ManifestRow> rows = parse_manifest(unseen);
    expect_error<CacheMiss>("", rows.front().problem.normalized().line(),
                            [&] { strict.compile_nowait(rows.front().problem, GetParam()); });
    EXPECT_EQ(strict.prewarm_generic(prewarmed, GetParam()), Origin::compiled);
    for (const ManifestRow& row : rows) {
      EXPECT_EQ(strict.prewarm_generic(row.problem, GetParam()), Origin::disk);
      EXPECT_TRUE(strict.compile_nowait(row.problem, GetParam()).is_generic())
          << row.problem.line();
    }
  }
}

TEST(NoWait, WhatNeedsNoCompilerIsSpecializedAtOnce) {
  const Runtime runtime = diskless_runtime();
  for (const char* line :
       {"conv2d x=1x8x8x8 k=8 kernel=3", "gemm m=5 n=6 k=7", "transpose shape=0x3"}) {
    EXPECT_EQ(runtime.compile_nowait(line).origin(), Origin::emitted);
    EXPECT_FALSE(runtime.compile_generic(line).is_generic());
  }
  EXPECT_THROW(runtime.compile_nowait("local2d x=1x1x1x1 k=1 kernel=1 dtype=f16"),
               UnsupportedProblem);
}

TEST(NoWait, NeverWaitsForACompileAndBoundsTheBackground) {
  std::latch release(1);
  std::mutex mutex;
  std::set<std::thread::id> compilers;
  std::atomic<int> misses = 0;
  const auto hold = [&](const Event& event) {
    if (event.kind != Event::Kind::miss) return;
    ++misses;
    release.wait();
    const std::scoped_lock lock(mutex);
    compilers.insert(std::this_thread::get_id());
  };
  const Runtime runtime(
      {.cache_dir = "", .on_miss = OnMiss::fail, .on_event = hold, .background_threads = 2});
  const auto ask_for_all = [&] {
    for (int64_t rows = 2; rows < 2000; ++rows)
      ASSERT_TRUE(runtime.compile_nowait(Transpose{.shape = {rows, 7}}).is_generic());
  };
  const auto misses_reach = [&](int count) {
    for (int tries = 0; misses < count && tries < 6000; ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return misses == count;
  };
  ask_for_all();
  EXPECT_TRUE(misses_reach(2));
  ask_for_all();
  release.count_down();
  EXPECT_TRUE(misses_reach(2 + 1024));
  EXPECT_EQ(compilers.size(), 2);
  // The shapes that found no room are taken now, and those that failed are not tried again.
  ask_for_all();
  EXPECT_TRUE(misses_reach(1998));
}

TEST(Async, GivesTheKernelOrTheErrorEvenAfterTheRuntimeHasGone) {
  std::future<Kernel> good;
  std::future<Kernel> bad;
  {
    const Runtime runtime = diskless_runtime();
    good = runtime.compile_async("transpose shape=40x50");
    bad = runtime.compile_async("conv2d x=1x1x1x1 k=1 kernel=1 dtype=f16");
  }
  EXPECT_EQ(failure_of(good.get()), "");
  EXPECT_THROW(bad.get(), UnsupportedProblem);
}

TEST(Async, SharesItsBuildWithCompile) {
  const Runtime runtime = diskless_runtime();
  auto pending = runtime.compile_async("transpose shape=40x50");
  runtime.compile("transpose shape=40x50");
  pending.get();
  EXPECT_EQ(runtime.counters().compiled, 1);
  EXPECT_EQ(runtime.compile_async("transpose shape=40x50").wait_for(std::chrono::seconds(0)),
            std::future_status::ready);
}

}  // namespace
}  // namespace shapejit::test
