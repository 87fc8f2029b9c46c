#include "src/checking/verify/trial.hpp"
#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

constexpr const char* kLayer = "conv2d x=1x32x14x14 k=48 kernel=3x3 pad=1 layout=nhwc bias=1";

class Tuner : public Sweep {};
RUN_ON_ALL_TARGETS(Tuner);

TEST_P(Tuner, TheWinnerIsRightAndReplacesTheDefault) {
  const TempDir folder;
  const Runtime runtime({.cache_dir = folder.path()});
  const Kernel before = runtime.compile(kLayer, target());
  const Kernel winner = runtime.tune(kLayer, target(), {.candidates = 4});
  EXPECT_FALSE(before.is_tuned());
  EXPECT_TRUE(winner.is_tuned());
  verify::Trial trial(kLayer, target());
  EXPECT_EQ(trial.check(before).failure, "");
  EXPECT_EQ(trial.check(winner).failure, "");

  const Runtime later({.cache_dir = folder.path(), .on_miss = OnMiss::fail});
  for (const Kernel& kernel :
       {runtime.compile(kLayer, target()), later.compile(kLayer, target())}) {
    EXPECT_TRUE(kernel.is_tuned());
    EXPECT_EQ(kernel.plan(), winner.plan());
  }
}

TEST_P(Tuner, AStoredWinnerIsNotTimedAgain) {
  const TempDir folder;
  Runtime({.cache_dir = folder.path()}).tune(kLayer, target(), {.candidates = 2});

  const Runtime later({.cache_dir = folder.path()});
  EXPECT_EQ(later.tune(kLayer, target()).origin(), Origin::disk);
  EXPECT_EQ(later.prewarm(kLayer, target()), Origin::disk);
  EXPECT_EQ(later.counters().compiled, 0);
}

TEST_P(Tuner, AnotherProcessesDefaultDoesNotDisplaceTheWinner) {
  const TempDir folder;
  const char* line = "transpose shape=40x48";
  const auto tune_meanwhile = [&](const Event& event) {
    if (event.kind == Event::Kind::miss)
      Runtime({.cache_dir = folder.path()}).tune(line, target(), {.candidates = 2});
  };
  EXPECT_FALSE(Runtime({.cache_dir = folder.path(), .on_event = tune_meanwhile})
                   .compile(line, target())
                   .is_tuned());
  EXPECT_TRUE(Runtime({.cache_dir = folder.path()}).compile(line, target()).is_tuned());
}

TEST_P(Tuner, WorksWithNoDiskCacheNoTimeOrNoOutput) {
  const Runtime runtime = diskless_runtime();
  EXPECT_EQ(runtime.tune(kLayer, target(), {.candidates = 1, .seconds = 0}).plan(),
            plans(kLayer, target()).front().name);
  EXPECT_TRUE(runtime.compile(kLayer, target()).is_tuned());
  EXPECT_EQ(runtime.tune("gemm m=0 n=4 k=4", target()).plan(), "nothing");
  expect_error<InvalidArgument>("candidates", "at least 1", [&] {
    runtime.tune("gemm m=4 n=4 k=4", target(), {.candidates = 0});
  });
}

TEST_P(Tuner, AnOutputThatOverflowsIsNotWrong) {
  const char* line = target().is_cuda() ? "gemm m=64 n=64 k=64 dtype=f16 alpha=100000"
                                        : "gemm m=64 n=64 k=64 alpha=3e38";
  EXPECT_TRUE(diskless_runtime().tune(line, target(), {.candidates = 2}).is_tuned());
}

TEST(TunerTarget, MustBePresent) {
  const char* absent = absence_of("cuda:sm_89").empty() ? "cuda:sm_80" : "cuda:sm_89";
  EXPECT_THROW(diskless_runtime().tune(kLayer, absent), TargetUnavailable);
}

}  // namespace
}  // namespace shapejit::test
