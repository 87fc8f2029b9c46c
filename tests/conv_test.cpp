#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

class ConvSweep : public Sweep {};
RUN_ON_ALL_TARGETS(ConvSweep);

TEST_P(ConvSweep, RandomProblems) {
  std::vector<Problem> problems;
  for (int i = 0; i < (target().is_cuda() ? 50 : 250); ++i)
    problems.push_back(random_conv(target(), random));
  check(problems, 2);
}

TEST_P(ConvSweep, LongStridesAndFilters) {
  check({"conv_transpose1d x=1x18x9 k=1 kernel=1024 stride=256",
         "conv1d x=2x24x300 k=24 kernel=257 pad=256,0 groups=24 layout=nhwc",
         "conv1d_backward_weights x=1x4x40000 k=4 kernel=3 pad=1 layout=nhwc",
         "conv1d x=1x8x90 k=8 kernel=5 pad=2 x_slope=0.1 bias=1 residual=1"},
        2);
}

class ConvOnCpu : public Sweep {};
RUN_ON_CPUS(ConvOnCpu);

TEST_P(ConvOnCpu, WinogradAlongRows) {
  std::vector<Problem> problems;
  for (int i = 0; i < 150; ++i) {
    const int64_t taps = random.pick({3, 4, 5, 7, 11, 23});
    const int64_t dilation = random.pick({1, 1, 2, 3, 5});
    const int64_t reach = (taps - 1) * dilation + 1;
    const int64_t groups = random.pick({1, 1, 2});
    const Conv conv{.x = {random.between(1, 2), groups * random.pick({8, 16, 21, 40}),
                          reach + random.between(0, 200)},
                    .k = groups * random.pick({8, 16, 37, 72}),
                    .kernel = {taps},
                    .stride = {random.pick({1, 1, 2})},
                    .dilation = {dilation},
                    .pad = {random.between(0, reach - 1), random.between(0, reach - 1)},
                    .groups = groups,
                    .flip = random.one_in(3),
                    .layout = random.pick({Layout::nchw, Layout::nhwc}),
                    .bias = random.one_in(2),
                    .residual = random.one_in(2)};
    problems.push_back(random.one_in(2) ? conv
                                        : Problem(conv).with_epilogue("acc * p", "p:tensor"));
  }
  problems.emplace_back("conv3d x=2x9x4x7x20 k=17 kernel=2x3x5 stride=1x2x1 pad=1x2x2 act=relu");
  problems.emplace_back("conv_transpose2d x=1x16x5x30 k=8 kernel=4 stride=2 pad=1 layout=nhwc");
  problems.emplace_back("conv1d x=1x520x60 k=40 kernel=11 pad=5 layout=nhwc");
  check_some_plans_with("row_winograd", problems, 2);
}

TEST_P(ConvOnCpu, SlicesThatAreCutIntoBands) {
  check({"conv3d x=1x64x4x45x90 k=64 kernel=3 pad=1 groups=32 layout=nhwc bias=1 residual=1",
         "conv3d x=2x2x3x101x300 k=24 kernel=2x5x3 stride=1x2x1 dilation=1x3x1 pad=2,7,1,0,3,1",
         "conv_transpose2d x=1x16x70x200 k=24 kernel=3 stride=2 pad=1 layout=nhwc act=relu",
         "conv3d_backward_data x=1x32x4x61x128 k=8 kernel=4 stride=2 pad=1 layout=nhwc"},
        3);
}

TEST_P(ConvOnCpu, DepthwiseVolumes) {
  check({"conv3d x=2x21x5x9x40 k=21 kernel=7 pad=3 groups=21 layout=nhwc flip=1 bias=1 act=relu",
         "conv3d x=1x40x3x4x5 k=40 kernel=2x3x1 stride=2 dilation=3x1x1 pad=7,5,0,1,2,3 groups=40 "
         "layout=nhwc bias=1 epilogue=silu(acc)*s operands=s:tensor",
         "conv3d x=1x64x24x60x60 k=64 kernel=3 pad=1 groups=64 layout=nhwc w_layout=ohwi"},
        every_plan());
}

TEST_P(ConvOnCpu, WeightGradientsThatReadInPlace) {
  check({"conv2d_backward_weights x=3x48x9x70 k=48 kernel=3 pad=1 groups=48 layout=nhwc",
         "conv2d_backward_weights x=5x16x4x5 k=16 kernel=7 stride=2 pad=9,3,2,8 groups=16 flip=1 "
         "layout=nhwc",
         "conv1d_backward_weights x=2x160x300 k=160 kernel=31 dilation=5 pad=150,0 groups=160 "
         "layout=nhwc",
         "conv3d_backward_weights x=1x32x5x40x6 k=32 kernel=3 stride=2x1x2 pad=1 groups=32 "
         "layout=nhwc",
         "conv2d_backward_weights x=3x40x9x7 k=21 kernel=1 layout=nhwc",
         "conv2d_backward_weights x=3x40x9x8 k=21 kernel=1 stride=2x3 layout=nhwc",
         "conv3d_backward_weights x=1x40x2x9x7 k=21 kernel=1"},
        every_plan());
}

class ConvOnGpu : public Sweep {};
RUN_ON_GPU(ConvOnGpu);

const std::vector<Problem>& patched_layers() {
  static const std::vector<Problem> layers = {
      "conv1d x=2x40x700 k=72 kernel=7 dilation=3 pad=9 x_slope=0.1 layout=nhwc dtype=f16 bias=1",
      "conv3d x=1x3x5x20x22 k=64 kernel=3x7x7 stride=1x2x2 pad=1x3x3 dtype=bf16 act=relu",
      "conv_transpose2d x=2x152x9x11 k=24 kernel=4 stride=2 pad=1 layout=nhwc dtype=f16 residual=1",
      "conv3d x=2x128x4x6x7 k=32 kernel=3 pad=1 layout=nhwc dtype=f16",
      "conv2d_backward_data x=8x64x60x60 k=32 kernel=3x1 stride=2 groups=2 layout=nhwc dtype=f16"};
  return layers;
}

TEST_P(ConvOnGpu, PatchedPlans) {
  check_some_plans_with("patched", patched_layers(), 6);
}

TEST_P(ConvOnGpu, WeightGradientsOfSmallGroups) {
  check_some_plans_with(
      "channelwise",
      {"conv2d_backward_weights x=5x48x14x15 k=48 kernel=7 pad=3 groups=48 layout=nhwc dtype=f16",
       "conv3d_backward_weights x=2x8x5x9x9 k=16 kernel=3 stride=2 pad=1 groups=2"},
      6);
}

TEST_P(ConvOnGpu, WeightGradientsOfBundledGroups) {
  check_some_plans_with(
      "bundled",
      {"conv2d_backward_weights x=3x128x9x10 k=192 kernel=3 pad=1 groups=8 layout=nhwc dtype=f16",
       "conv2d_backward_weights x=3x64x9x10 k=64 kernel=3x2 groups=2 w_layout=ohwi flip=1 "
       "dtype=bf16",
       "conv1d_backward_weights x=2x64x50 k=32 kernel=1 groups=4 layout=nhwc"},
      4);
}

TEST_P(ConvOnGpu, WeightGradientsOfAnAlignedCopy) {
  check_some_plans_with(
      "aligned",
      {"conv2d_backward_weights x=3x3x30x29 k=40 kernel=7 stride=2 pad=3 layout=nhwc dtype=f16",
       "conv2d_backward_weights x=2x16x9x10 k=24 kernel=3x2 pad=1 dtype=bf16",
       "conv3d_backward_weights x=2x5x4x9x9 k=8 kernel=3x1x2 flip=1 w_layout=ohwi",
       "conv1d_backward_weights x=2x1x200 k=32 kernel=10 stride=5 dtype=f16"},
      4);
}

TEST(Conv, EachTemplateCompilesForEachCard) {
  SKIP_IF_ABSENT(absence_of_nvrtc());
  std::vector<Problem> problems = patched_layers();
  problems.emplace_back("conv2d_backward_weights x=8x32x14x14 k=32 kernel=3 groups=32 dtype=f16");
  problems.emplace_back("conv3d_backward_weights x=2x32x4x9x9 k=64 kernel=3 layout=nhwc dtype=f16");
  problems.emplace_back("conv2d_backward_weights x=32x3x224x224 k=64 kernel=7 stride=2 dtype=f16");
  problems.emplace_back("conv_transpose3d x=1x3x1x2x2 k=1 kernel=2x1x3 stride=1x2x2 layout=nhwc");
  for (const char* card : {"cuda:sm_80", "cuda:sm_90", "cuda:sm_120"}) {
    for (const Problem& problem : problems)
      EXPECT_EQ(diskless_runtime().compile(problem, card).origin(), Origin::compiled);
  }
}

TEST(Conv, AStructAndItsLineAreOneProblem) {
  const Problem layer = Conv{.pass = ConvPass::transposed,
                             .x = {1, 8, 5, 6},
                             .k = 4,
                             .kernel = {3},
                             .stride = {2},
                             .pad = {1},
                             .output_pad = {1, 0}};
  EXPECT_EQ(layer.normalized().line(),
            "conv_transpose2d x=1x8x5x6 k=4 kernel=3x3 stride=2 pad=1 output_pad=1x0");
  EXPECT_EQ(layer.operands().back().shape, (std::vector<std::int64_t>{1, 4, 10, 11}));
}

TEST(Conv, ErrorsNameTheirField) {
  for (const auto& [line, field] : std::vector<std::pair<const char*, const char*>>{
           {"conv1d x=1x2x3x4 k=2 kernel=1", "x"},
           {"conv3d x=1x2x3x3x3 k=2 kernel=1x1", "kernel"},
           {"conv1d x=1x2x3 k=2 kernel=5", "kernel"},
           {"conv1d x=1x2x3 k=3 kernel=1 groups=2", "groups"},
           {"conv1d x=1x2x3 k=2 kernel=1 output_pad=1", "output_pad"},
           {"conv_transpose1d x=1x2x3 k=2 kernel=1 pad=2", "pad"},
           {"conv1d_backward_weights x=1x2x3 k=2 kernel=1 bias=1", "bias"},
           {"conv1d_backward_data x=1x2x3 k=2 kernel=1 x_slope=0.5", "x_slope"}}) {
    try {
      ADD_FAILURE() << Problem(line).normalized().line();
    } catch (const InvalidProblem& error) {
      EXPECT_EQ(error.field(), field) << line;
    }
  }
}

}  // namespace
}  // namespace shapejit::test
