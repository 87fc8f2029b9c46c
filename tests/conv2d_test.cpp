#include <algorithm>
#include <cmath>

#include "tests/random_conv2d.hpp"

namespace shapejit::test {
namespace {

class Conv2dSweep : public Sweep {
 protected:
  Conv2d fitted(const Conv2d& conv) { return for_target(conv, target(), random); }
};
RUN_ON_ALL_TARGETS(Conv2dSweep);

TEST_P(Conv2dSweep, RandomProblems) {
  // A GPU kernel takes a compiler, and a CPU one microseconds.
  const int count = target().is_cuda() ? 300 : 2000;
  std::vector<Problem> problems;
  problems.reserve(count);
  for (int i = 0; i < count; ++i) problems.emplace_back(random_conv2d(target(), random));
  check(problems, 2);
}

TEST_P(Conv2dSweep, EveryPlan) {
  constexpr int kAll = 1000;
  check({fitted({.x = {2, 128, 13, 11},
                 .k = 200,
                 .kernel = 3,
                 .pad = 1,
                 .bias = true,
                 .residual = true}),
         fitted({.x = {1, 3, 40, 37},
                 .k = 64,
                 .kernel = 7,
                 .stride = 2,
                 .pad = 3,
                 .act = Activation::relu})},
        kAll);
}

TEST_P(Conv2dSweep, PaddingUpToWiderThanTheKernel) {
  std::vector<Problem> problems;
  for (int64_t pad = 0; pad <= 10; ++pad) {
    problems.emplace_back(
        fitted({.x = {1, 8, 9, 16}, .k = 9, .kernel = 8, .pad = pad, .bias = true}));
    problems.emplace_back(
        fitted({.x = {1, 5, 4, 5}, .k = 8, .kernel = 3, .pad = 2 * pad, .bias = true}));
  }
  check(problems, 3);
}

TEST_P(Conv2dSweep, MoreImagesThanAGridAxisHolds) {
  check({fitted({.x = {65535, 8, 1, 1}, .k = 8, .kernel = 1}),
         fitted({.x = {65537, 2, 1, 2}, .k = 3, .kernel = {1, 2}})});
}

TEST_P(Conv2dSweep, ALongSignalWithLongFilters) {
  check({fitted({.x = {1, 1, 1, 241408}, .k = 256, .kernel = {1, 769}, .stride = {1, 64}})});
}

TEST_P(Conv2dSweep, RealLayers) {
  std::vector<Problem> problems;
  for (const ManifestRow& row :
       read_manifest("bench/workloads/resnet50.txt", {"bias=1", "act=relu"})) {
    problems.emplace_back(fitted(*row.problem.as<Conv2d>()));
  }
  check(problems);
}

class WinogradSweep : public Conv2dSweep {};
RUN_ON_CPUS(WinogradSweep);

TEST_P(WinogradSweep, EveryBorderAndChannelTail) {
  for (const ConvAlgo algo : {ConvAlgo::winograd2, ConvAlgo::winograd4, ConvAlgo::winograd6}) {
    std::vector<Problem> problems;
    for (int64_t size = 0; size < 400; ++size) {
      const Size2d y(size / 20 + 1, size % 20 + 1);
      const int64_t pad = random.between(0, 1);
      Conv2d conv =
          fitted({.x = {1, random.pick({1, 7, 8, 9, 17}), y.h + 2 - 2 * pad, y.w + 2 - 2 * pad},
                  .k = random.pick({1, 7, 8, 9, 17}),
                  .kernel = 3,
                  .pad = pad,
                  .algo = algo});
      random.choose_epilogue(conv);
      problems.emplace_back(conv);
    }
    check(problems, 0);
  }
}

TEST_P(WinogradSweep, DeepLayers) {
  std::vector<Problem> problems;
  for (const ConvAlgo algo : {ConvAlgo::winograd2, ConvAlgo::winograd4, ConvAlgo::winograd6}) {
    problems.emplace_back(
        fitted({.x = {2, 520, 14, 14}, .k = 270, .kernel = 3, .pad = 1, .algo = algo}));
  }
  check(problems);
}

/// Runs an f32 nchw convolution of one output channel per filter on the CPU.
std::vector<float> convolve(const Conv2d& conv, const Target& target, const std::vector<float>& x,
                            const std::vector<float>& w, std::size_t outputs) {
  const Kernel kernel = diskless_runtime().compile(conv, target);
  std::vector<float> y(outputs, NAN);
  kernel({.x = x.data(), .w = kernel.pack(w.data()), .y = y.data()}, {kernel.make_workspace()});
  return y;
}

class Conv2dValues : public Sweep {};
RUN_ON_CPUS(Conv2dValues);

// Worked out by hand, so that it also checks the reference's reading of the contract.
TEST_P(Conv2dValues, FlipTurnsCorrelationIntoConvolution) {
  Conv2d conv{.x = {1, 1, 2, 3}, .k = 1, .kernel = 2, .pad = {0, 1, 0, 0}};
  const std::vector<float> x = {1, 2, 3, 4, 5, 6};
  const std::vector<float> w = {1, 10, 100, 1000};
  EXPECT_THAT(convolve(conv, target(), x, w, 3), testing::ElementsAre(4010, 5421, 6532));
  conv.flip = true;
  EXPECT_THAT(convolve(conv, target(), x, w, 3), testing::ElementsAre(104, 1245, 2356));
}

TEST_P(Conv2dValues, DirectSumsOfNonNegativeTermsAreNotNegative) {
  const Conv2d conv{.x = {1, 4, 12, 12}, .k = 4, .kernel = 3, .pad = 1, .algo = ConvAlgo::direct};
  std::vector<float> x(std::size_t{4} * 12 * 12);
  std::vector<float> w(std::size_t{4} * 4 * 9);
  for (float& value : x) value = random.one_in(8) ? 1 : 0;
  for (float& value : w) value = std::pow(10.0F, static_cast<float>(random.between(-8, 8)));
  EXPECT_THAT(convolve(conv, target(), x, w, x.size()), testing::Each(testing::Ge(0)));
}

TEST_P(Conv2dValues, ActivationsHandleExtremesAndKeepNan) {
  const std::vector<float> x = {-1e30F, -100, 0, 100, 1e30F, INFINITY, NAN};
  const auto apply = [&](Activation act) {
    return convolve({.x = {1, 1, 1, 7}, .k = 1, .kernel = 1, .act = act}, target(), x, {1},
                    x.size());
  };
  using testing::ElementsAre;
  const auto nan = testing::IsNan();
  const auto zero = testing::FloatNear(0, 1e-30);
  for (const Activation act :
       {Activation::relu, Activation::hswish, Activation::silu, Activation::gelu}) {
    EXPECT_THAT(apply(act), ElementsAre(zero, zero, 0, 100, 1e30F, INFINITY, nan));
  }
  EXPECT_THAT(apply(Activation::relu6), ElementsAre(0, 0, 0, 6, 6, 6, nan));
  EXPECT_THAT(apply(Activation::sigmoid), ElementsAre(zero, zero, 0.5, 1, 1, 1, nan));
}

}  // namespace
}  // namespace shapejit::test
