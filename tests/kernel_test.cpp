#include <pthread.h>
#include <xmmintrin.h>

#include <algorithm>
#include <thread>

#include "src/checking/verify/trial.hpp"
#include "tests/support.hpp"

namespace shapejit::test {
namespace {

const std::vector<Problem>& threaded_problems() {
  static const std::vector<Problem> problems = {
      "conv2d x=2x40x30x30 k=72 kernel=3x3 pad=1 layout=nchw8 algo=winograd6 bias=1 act=relu",
      "conv2d x=2x24x31x31 k=130 kernel=5x5 stride=2 pad=2",
      "conv2d x=3x96x40x40 k=96 kernel=3x3 pad=1 groups=96 layout=nhwc",
      "conv2d x=5x64x14x14 k=96 kernel=3x3 pad=1 layout=nchw4 dtype=s8 per_sample=1",
      "gemm m=300 n=200 k=650 tb=1",
      "transpose shape=700x900",
  };
  return problems;
}

TEST(Threads, MoreThanTheSystemCouldStartAreSharedOutOrRefused) {
  const Problem& problem = threaded_problems().front();
  EXPECT_EQ(verify::Trial(problem, "cpu").check(diskless_runtime(60'000).compile(problem)).failure,
            "");
  expect_error<InvalidArgument>("threads", "at most", [] { diskless_runtime(1'000'000'000); });
}

class BadCalls : public testing::Test {
 protected:
  void expect_refused(std::string_view field, std::string_view words) {
    expect_error<InvalidArgument>(field, words, [&] { kernel(operands, options); });
    EXPECT_THAT(y, testing::Each(-1));
  }

  Runtime runtime = diskless_runtime();
  Kernel kernel = runtime.compile("conv2d x=1x2x4x4 k=2 kernel=3x3 pad=1 bias=1 algo=winograd2");
  std::vector<float> values = std::vector<float>(36, 1);
  std::vector<float> y = std::vector<float>(32, -1);
  Packed packed = kernel.pack(values.data());
  Buffer workspace = kernel.make_workspace();
  Operands operands{.x = values.data(), .w = packed, .bias = values.data(), .y = y.data()};
  CallOptions options{workspace};
};

TEST_F(BadCalls, TheGoodCallRuns) {
  kernel(operands, options);
  EXPECT_EQ(y[0], 9);
  EXPECT_EQ(y[5], 19);
}

TEST_F(BadCalls, MissingOperands) {
  operands.bias = nullptr;
  expect_refused("bias", "missing");
  operands.y = nullptr;
  expect_refused("y", "missing");
  operands.w = nullptr;
  expect_refused("w", "missing");
  expect_error<InvalidArgument>("weights", "missing", [&] { kernel.pack(nullptr); });
}

TEST_F(BadCalls, OperandsThatTheProblemDoesNotTake) {
  operands.residual = values.data();
  expect_refused("residual", "does not take");
  operands.a = values.data();
  expect_refused("a", "does not take");
}

TEST_F(BadCalls, WeightsInAnotherFormat) {
  operands.w = values.data();
  expect_refused("w", "must be packed");
  const Packed other =
      runtime.compile("conv2d x=1x2x4x4 k=2 kernel=3x3 algo=direct").pack(values.data());
  operands.w = other;
  expect_refused("w", "another kernel");
  expect_error<InvalidArgument>("weights", "nothing packed",
                                [&] { runtime.compile("gemm m=1 n=1 k=1").pack(values.data()); });
}

TEST_F(BadCalls, AShortWorkspace) {
  --options.workspace.size;
  expect_refused("workspace", std::to_string(kernel.workspace_size()));
  options.workspace = {};
  expect_refused("workspace", "make_workspace");
}

TEST_F(BadCalls, AMisalignedOperand) {
  operands.x = reinterpret_cast<const char*>(values.data()) + 1;
  expect_refused("x", "aligned to 4");
}

TEST_F(BadCalls, AnOutputThatIsTheInput) {
  operands.x = y.data();
  expect_refused("y", "also an input");
}

TEST(Handles, TellWhatTheyAreAndOutliveTheirRuntime) {
  const Problem problem = "gemm m=20 n=30 k=40 ldc=30";
  const Kernel kernel = diskless_runtime().compile(problem, "cpu:avx2");
  EXPECT_EQ(kernel.problem().line(), "gemm m=20 n=30 k=40");
  EXPECT_EQ(kernel.target().name(), "cpu:avx2");
  EXPECT_EQ(kernel.plan(), plans(problem, "cpu:avx2").front().name);
  EXPECT_EQ(kernel.origin(), Origin::emitted);
  EXPECT_EQ(verify::Trial(problem, "cpu").check(kernel).failure, "");
}

TEST(Handles, AnUnknownPlanIsRefused) {
  expect_error<InvalidArgument>(
      "plan", "magic", [] { diskless_runtime().compile_plan("gemm m=1 n=1 k=1", "cpu", "magic"); });
}

TEST(Threads, EveryCountGivesTheSameBits) {
  for (const Problem& problem : threaded_problems()) {
    verify::Trial trial(problem, "cpu");
    ASSERT_EQ(trial.check(diskless_runtime(1).compile(problem)).failure, "");
    const auto alone = trial.output().bytes;
    for (const int threads : {2, 3, 7}) {
      ASSERT_EQ(trial.check(diskless_runtime(threads).compile(problem)).failure, "");
      EXPECT_EQ(trial.output().bytes, alone) << problem.line() << " on " << threads;
    }
  }
}

TEST(Threads, AllFlushDenormalsIfTheCallerDoes) {
  const Kernel kernel = diskless_runtime(2).compile("gemm m=256 n=256 k=256");
  const Buffer workspace = kernel.make_workspace();
  const std::vector<float> tiny(std::size_t{256} * 256, 1e-21F);
  std::vector<float> c(tiny.size());
  kernel({.a = tiny.data(), .b = tiny.data(), .c = c.data()}, {workspace});
  EXPECT_THAT(c, testing::Each(testing::Gt(0)));
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
  kernel({.a = tiny.data(), .b = tiny.data(), .c = c.data()}, {workspace});
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_OFF);
  EXPECT_THAT(c, testing::Each(0));
}

TEST(Threads, TheCallersExecutorGetsLargeProblemsOnly) {
  struct Backwards final : Executor {
    int threads() const override { return 3; }
    void run(int count, Task task, const void* context) override {
      tasks += count;
      while (count-- > 0) task(context, count);
    }
    int tasks = 0;
  };
  const auto executor = std::make_shared<Backwards>();
  const Runtime runtime({.cache_dir = "", .executor = executor});
  const auto tasks_of = [&](const Problem& problem) {
    EXPECT_EQ(verify::Trial(problem, "cpu").check(runtime.compile(problem)).failure, "");
    return std::exchange(executor->tasks, 0);
  };
  for (const Problem& problem : threaded_problems())
    EXPECT_EQ(tasks_of(problem), 3) << problem.line();
  EXPECT_EQ(tasks_of("gemm m=40 n=70 k=8"), 0);
}

TEST(Threads, OneHandleServesManyAtOnce) {
  const Problem& problem = threaded_problems().front();
  const Kernel kernel = diskless_runtime().compile(problem);
  std::vector<std::jthread> callers;
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    callers.emplace_back([&, seed] {
      EXPECT_EQ(verify::Trial(problem, "cpu", {.seed = seed}).check(kernel).failure, "");
    });
  }
}

TEST(Threads, ASmallStackIsEnough) {
  const Runtime runtime = diskless_runtime(1);
  std::vector<Problem> problems = threaded_problems();
  problems.emplace_back("transpose shape=1100x1200");  // It is large enough for a buffer.
  for (const char* operation : {"local2d", "local2d_backward_data", "local2d_backward_weights"})
    problems.emplace_back(fmt::format("{} x=40x16x9x9 k=16 kernel=5", operation));
  std::vector<Kernel> kernels;
  for (const Problem& problem : problems)
    kernels.insert(kernels.end(), {runtime.compile(problem), runtime.compile_generic(problem)});
  for (const Kernel& kernel : kernels) {
    verify::Trial trial(kernel.problem(), "cpu");
    verify::Launch launch = trial.bind(kernel);
    const auto on_small_stack = [&](void*) {
      pthread_attr_t attributes;
      pthread_attr_init(&attributes);
      pthread_attr_setstacksize(&attributes, 256 << 10);
      pthread_t thread{};
      const auto body = [](void* call) -> void* {
        (*static_cast<verify::Launch*>(call))(nullptr);
        return nullptr;
      };
      ASSERT_EQ(pthread_create(&thread, &attributes, body, &launch), 0);
      pthread_join(thread, nullptr);
    };
    EXPECT_EQ(
        trial.check(on_small_stack, verify::Tolerance::of(DType::f32, kernel.algorithm())).failure,
        "");
  }
}

TEST(Threads, AForkedChildCanCallAndCompile) {
  const Runtime runtime = diskless_runtime(2);
  const auto works = [&](const Problem& problem) {
    return verify::Trial(problem, "cpu").check(runtime.compile(problem)).failure.empty();
  };
  ASSERT_TRUE(works(threaded_problems().front()));
  EXPECT_TRUE(passes_in_child([&] { return std::ranges::all_of(threaded_problems(), works); }));
}

[[noreturn]] void exit_while_compiling(const char* line, const char* target, int milliseconds) {
  std::thread([=] {
    while (true) diskless_runtime().compile(line, target);
  }).detach();
  std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
  std::exit(0);
}

TEST(ExitDeathTest, ACompileInFlightDoesNotCrashIt) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const bool has_nvrtc = absence_of_nvrtc().empty();
  for (int milliseconds = 5; milliseconds < 200; milliseconds += 23) {
    EXPECT_EXIT(exit_while_compiling("transpose shape=99x77", "cpu", milliseconds),
                testing::ExitedWithCode(0), "");
    if (!has_nvrtc) continue;
    EXPECT_EXIT(exit_while_compiling("conv2d x=1x8x8x8 k=8 kernel=3 layout=nhwc dtype=f16",
                                     "cuda:sm_80", milliseconds),
                testing::ExitedWithCode(0), "");
  }
}

TEST(Workspace, DoesNotGrowWithTheBatch) {
  for (const char* layer :
       {"x64x56x56 k=64 kernel=3x3 pad=1", "x3x224x224 k=64 kernel=7x7 stride=2 pad=3"}) {
    const auto bytes = [&](int batch) {
      return diskless_runtime(1)
          .compile(fmt::format("conv2d x={}{}", batch, layer))
          .workspace_size();
    };
    EXPECT_EQ(bytes(1000), bytes(100'000)) << layer;
    EXPECT_LT(bytes(1000), 2 << 20) << layer;
  }
}

}  // namespace
}  // namespace shapejit::test
