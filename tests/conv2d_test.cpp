#include <algorithm>
#include <cmath>

#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

class Conv2dSweep : public Sweep {
 protected:
  Conv2d fitted(const Conv2d& conv) { return for_target(conv, target(), random); }
};
RUN_ON_ALL_TARGETS(Conv2dSweep);

TEST_P(Conv2dSweep, RandomProblems) {
  // A GPU kernel takes a compiler, and a CPU one microseconds.
  const int count = target().is_cuda() ? 250 : 1000;
  std::vector<Problem> problems;
  problems.reserve(count);
  for (int i = 0; i < count; ++i) problems.emplace_back(random_conv2d(target(), random));
  check(problems, 2);
}

TEST_P(Conv2dSweep, EveryPlan) {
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
        every_plan());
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
         fitted({.x = {65536, 4, 1, 1}, .k = 4, .kernel = 1}),
         fitted({.x = {65537, 2, 1, 2}, .k = 3, .kernel = {1, 2}})});
}

TEST_P(Conv2dSweep, ALongSignalWithLongFilters) {
  const Conv2d conv =
      fitted({.x = {1, 1, 1, 241408}, .k = 256, .kernel = {1, 769}, .stride = {1, 64}});
  check({conv});
  EXPECT_LT(listings(conv, target()).back().content.size(), 256 << 10);
}

TEST_P(Conv2dSweep, WindowsFarSparserThanTheImage) {
  constexpr int64_t kFar = (1 << 30) - 1;
  const std::vector<Problem> problems = {
      fitted({.x = {1, 4, 1, 1}, .k = 1, .kernel = 2, .dilation = kFar, .pad = {kFar, kFar, 0, 0}}),
      fitted({.x = {1, 64, 8, 8}, .k = 8, .kernel = 3, .dilation = 1000, .pad = 1000}),
      fitted({.x = {1, 8, 1, 1}, .k = 8, .kernel = 1, .stride = 10000, .pad = 10000})};
  check(problems);
  for (const Problem& problem : problems)
    EXPECT_LT(diskless_runtime(1).compile(problem, target()).workspace_size(), 1 << 20);
}

class CpuConv2dSweep : public Sweep {};
RUN_ON_CPUS(CpuConv2dSweep);

TEST_P(CpuConv2dSweep, LanesAlongThePixels) {
  std::vector<Problem> problems = {"conv2d x=1x40x70x300 k=3 kernel=5 pad=2 bias=1",
                                   "conv2d x=2x9x3x3 k=800 kernel=1 residual=1",
                                   "conv2d x=1x37x1x5000 k=37 kernel=1x128 groups=37 layout=nhwc"};
  while (problems.size() < 300) problems.push_back(random_conv2d(target(), random));
  EXPECT_GT(check_plans_with("planar", problems), 100);
}

TEST_P(CpuConv2dSweep, AFewPointwiseFiltersAreANarrowProduct) {
  for (const char* fields :
       {"x=2x300x9x11 k=5 kernel=1 residual=1 act=relu",
        "x=1x70x1x99 k=1 kernel=1 stride=2 y_strides=0x1x0x3", "x=3x900x1x1 k=11 kernel=3 pad=1",
        "x=2x99x4x5 k=2 kernel=1 per_sample=1",
        "x=2x99x4x5 k=3 kernel=1 epilogue=acc*r+g-s operands=r:row,g:image_channel,s:tensor"})
    EXPECT_GT(check_plans_with("pointwise", {fmt::format("conv2d layout=nhwc bias=1 {}", fields)}),
              0)
        << fields;
}

TEST_P(CpuConv2dSweep, LongDepthwiseFilters) {
  EXPECT_GE(
      check_plans_with("lanewise",
                       {"conv2d x=1x21x1x700 k=21 groups=21 kernel=1x128 pad=0,127,0,0 layout=nhwc",
                        "conv2d x=2x16x3x90 k=16 groups=8 kernel=2x63 pad=1x40 stride=1x3"}),
      2);
}

TEST_P(CpuConv2dSweep, TapsThatNeverLeaveThePaddingAreDropped) {
  for (const char* fields :
       {"x=2x9x24x7 k=17 kernel=9 dilation=4 pad=16",
        "x=1x10x4x4 k=40 kernel=9 pad=4 flip=1 layout=nhwc w_layout=ohwi",
        "x=1x16x2x9 k=16 kernel=7x3 pad=6,1,0,1 stride=2 groups=16 layout=nchw8",
        "x=1x8x1x1 k=8 kernel=3 pad=1 layout=nhwc dtype=u8",
        "x=1x3x2x2 k=4 kernel=3 stride=9 pad=7,0,0,7"}) {
    const Problem problem = fmt::format("conv2d bias=1 {}", fields);
    EXPECT_GT(check_plans_with("trimmed", {problem}), 0) << fields;
    // The other two leave out every tap in the padding.
    EXPECT_THAT(plans(problem, target()).front().name,
                testing::ContainsRegex("trimmed|clipped|lanewise"));
  }
}

TEST_P(Conv2dSweep, RealLayers) {
  std::vector<Problem> problems;
  for (const ManifestRow& row :
       read_manifest("bench/workloads/resnet50.txt", {"bias=1", "act=relu"})) {
    problems.emplace_back(fitted(*row.problem.as<Conv2d>()));
  }
  check(problems);
}

TEST_P(Conv2dSweep, GroupedAndQuantizedRealLayers) {
  std::vector<Problem> problems;
  for (const char* network : {"bench/workloads/mobilenet_v2.txt", "bench/workloads/resnext.txt"}) {
    for (const ManifestRow& row : read_manifest(network, {"bias=1", "act=relu6"})) {
      Conv2d conv = fitted(*row.problem.as<Conv2d>());
      problems.emplace_back(conv);
      conv.layout = random.pick({Layout::nhwc, Layout::nchw4});
      make_quantized(conv, random);
      if (conv.groups > 1) problems.emplace_back(conv);
    }
  }
  check(problems, 0);
}

TEST_P(Conv2dSweep, MoreGroupsThanSixteenBitsCount) {
  check({fitted({.x = {1, 65537, 3, 3}, .k = 65537, .kernel = 3, .groups = 65537}),
         "conv2d x=1x65536x1x1 k=65536 kernel=1 groups=65536",
         "conv2d x=1x65535x2x2 k=65535 kernel=2 groups=65535 layout=nchw4 dtype=s8"});
}

class GpuConv2dSweep : public Sweep {};
RUN_ON_GPU(GpuConv2dSweep);

// Blocks then take several tiles each, and windows run from one image into the next.
TEST_P(GpuConv2dSweep, MoreTilesThanMultiprocessors) {
  check(
      {"conv2d x=40x128x31x29 k=136 kernel=3x2 pad=1,0,2,1 layout=nhwc dtype=u8 bias=1 residual=1",
       "conv2d x=30x128x45x41 k=192 kernel=3 stride=2x1 dilation=1x2 pad=1 groups=2 layout=nhwc "
       "dtype=bf16",
       "conv2d x=24x3x150x130 k=40 kernel=5 stride=2 pad=2 dtype=f16 bias=1",
       "conv2d x=16x192x50x47 k=192 kernel=3 pad=1 groups=12 layout=nhwc dtype=s8 bias=1",
       "conv2d x=20x64x30x30 k=96 kernel=3 pad=1 layout=nchw4 dtype=s8 per_sample=1"},
      7);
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
      choose_epilogue(conv, random);
      problems.emplace_back(conv);
    }
    problems.emplace_back(
        fitted({.x = {1, 9, 5, 4}, .k = 9, .kernel = 3, .pad = {20, 7, 9, 15}, .algo = algo}));
    check(problems, 0);
  }
}

TEST_P(WinogradSweep, EveryTileSizeThatOnlyThePlannerChooses) {
  std::vector<Problem> problems;
  for (int64_t size = 0; size < 144; ++size) {
    const int64_t groups = random.pick({1, 1, 2});
    Conv2d conv =
        fitted({.x = {1, groups > 1 ? 16 : random.pick({3, 8, 17}), size / 12 * 2 + 3,
                      size % 12 * 2 + random.between(3, 4)},
                .k = groups > 1 ? 48 : random.pick({7, 8, 33}),
                .kernel = 3,
                .stride = random.pick({1, 2, 2}),
                .pad = {random.between(0, 2), random.between(0, 2), random.between(0, 2), 1},
                .groups = groups,
                .flip = random.one_in(2)});
    choose_epilogue(conv, random);
    problems.emplace_back(conv);
  }
  check(problems, every_plan());
}

TEST_P(WinogradSweep, DeepLayers) {
  std::vector<Problem> problems;
  for (const ConvAlgo algo : {ConvAlgo::winograd2, ConvAlgo::winograd4, ConvAlgo::winograd6}) {
    problems.emplace_back(
        fitted({.x = {2, 520, 14, 14}, .k = 270, .kernel = 3, .pad = 1, .algo = algo}));
    problems.emplace_back(
        fitted({.x = {1, 3000, 3, 11}, .k = 8, .kernel = 3, .pad = 4, .algo = algo}));
  }
  problems.emplace_back("conv2d x=1x16384x13x14 k=16 kernel=3 pad=2");
  check(problems);
}

/// Runs an f32 nchw convolution.
std::vector<float> convolve(const Conv2d& conv, const Target& target, const std::vector<float>& x,
                            const std::vector<float>& w, std::size_t outputs) {
  const Kernel kernel = diskless_runtime().compile(conv, target);
  std::vector<float> y(outputs, NAN);
  const Packed packed = kernel.pack(w.data());
  const Buffer workspace = kernel.make_workspace();
  const Buffer input = uploaded(target, x);
  const Buffer output = uploaded(target, y);
  kernel({.x = input.data(), .w = packed, .y = output.data()}, {workspace});
  output.download(y.data());
  return y;
}

class Conv2dValues : public Sweep {};
RUN_ON_ALL_TARGETS(Conv2dValues);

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

TEST_P(Conv2dValues, AWindowWhollyInThePaddingGivesExactlyNothing) {
  const std::vector<float> ones(std::size_t{64} * 56 * 56, 1);
  const auto y = convolve({.x = {1, 64, 56, 56}, .k = 64, .kernel = 3, .pad = 4}, target(), ones,
                          ones, std::size_t{64} * 62 * 62);
  EXPECT_THAT(std::vector(y.begin(), y.begin() + 124), testing::Each(0));
}

TEST_P(WinogradSweep, AWindowWhollyInThePaddingGivesExactlyNothing) {
  constexpr int64_t kChannels = 20;
  const std::vector<float> tenths(kChannels * 8 * 8, 0.1F);
  for (const ConvAlgo algo : {ConvAlgo::winograd2, ConvAlgo::winograd4, ConvAlgo::winograd6}) {
    for (int64_t size = 1; size <= 8; ++size) {
      for (int64_t pad = 3; pad <= 9; ++pad) {
        const int64_t side = size + 2 * pad - 2;
        const auto y = convolve(
            {.x = {1, kChannels, size, size}, .k = 1, .kernel = 3, .pad = pad, .algo = algo},
            target(), tenths, tenths, side * side);
        const auto is_reached = [&](int64_t i) { return i >= pad - 2 && i < pad + size; };
        for (int64_t i = 0; i < side * side; ++i)
          ASSERT_EQ(y[i] != 0, is_reached(i / side) && is_reached(i % side)) << size << " " << pad;
      }
    }
  }
}

TEST_P(Conv2dValues, ANanStaysInItsGroup) {
  for (const int64_t group : {1, 2, 3}) {
    std::vector<float> x(4 * group, 1);
    x[0] = NAN;
    const std::vector<float> w(4 * group * group, 1);
    const auto y = convolve({.x = {1, 4 * group, 1, 1}, .k = 4 * group, .kernel = 1, .groups = 4},
                            target(), x, w, x.size());
    EXPECT_THAT(std::vector(y.begin(), y.begin() + group), testing::Each(testing::IsNan()));
    EXPECT_THAT(std::vector(y.begin() + group, y.end()), testing::Each(group));
  }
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
