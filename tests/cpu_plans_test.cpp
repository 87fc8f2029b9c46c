// The CPU's plans for unusual shapes, which a sweep of small random problems seldom reaches.
#include "src/checking/sweep/problems/choices.hpp"
#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

class CpuPlans : public Sweep {
 protected:
  void expect_plans_with(std::string_view word, std::initializer_list<const char*> lines) {
    for (const char* line : lines) EXPECT_GT(check_plans_with(word, {line}), 0) << line;
  }

  std::vector<Problem> products_beyond_one_call(int count) {
    std::vector<Problem> problems;
    while (std::ssize(problems) < count) {
      const auto extent = [&] { return random.between(1, random.pick({4, 40, 400})); };
      Gemm gemm{.m = extent(),
                .n = extent(),
                .k = extent(),
                .ta = random.one_in(2),
                .tb = random.one_in(2),
                .alpha = random.pick({1.0, -0.5}),
                .beta = random.pick({0.0, 2.0}),
                .batch = random.pick({1, 1, 3}),
                .prepack = random.pick({Prepack::none, Prepack::none, Prepack::b}),
                .dtype = random.pick({DType::f32, DType::f64})};
      gemm.*random.pick({&Gemm::m, &Gemm::n, &Gemm::k}) = random.between(65, 1500);
      if (random.one_in(3)) gemm.lda = (gemm.ta ? gemm.m : gemm.k) + 3;
      if (random.one_in(3)) gemm.ldb = (gemm.tb ? gemm.k : gemm.n) + 5;
      if (random.one_in(3)) gemm.ldc = gemm.n + 2;
      if (random.one_in(3)) gemm.*random.pick({&Gemm::stride_a, &Gemm::stride_b}) = 0;
      choose_epilogue(gemm, random);
      if (gemm.m * gemm.n * gemm.k < 3'000'000)
        problems.push_back(sometimes_with_expression(gemm, target(), random));
    }
    return problems;
  }

  std::vector<Problem> random_convolutions(std::size_t count) {
    std::vector<Problem> problems;
    while (problems.size() < count) problems.push_back(random_conv2d(target(), random));
    return problems;
  }
};
RUN_ON_CPUS(CpuPlans);

TEST_P(CpuPlans, RowsPassByABlockOfB) {
  EXPECT_GT(check_plans_with("passing", products_beyond_one_call(120)), 150);
  expect_plans_with("passing",
                    {"gemm m=500 n=300 k=2100 tb=1 residual=1 bias=1 act=gelu",
                     "gemm m=300 n=600 k=1500 batch=2 epilogue=acc*r+s operands=r:row,s:tensor",
                     "gemm m=20 n=3000 k=150 prepack=b batch=2", "gemm m=13 n=20 k=900000"});
}

TEST_P(CpuPlans, ASwappedProductHasItsBiasByRow) {
  EXPECT_GT(check_plans_with("swapped", products_beyond_one_call(120)), 150);
  expect_plans_with("swapped", {"gemm m=70 n=9 k=100000 ta=1 bias=1", "gemm m=1000 n=1 k=2 bias=1",
                                "gemm m=1001 n=3 k=3", "gemm m=2 n=999 k=3 tb=1"});
}

// A guard page after the output leaves it at any alignment.
TEST_P(CpuPlans, ALargeOutputOfShortSumsIsStreamed) {
  expect_plans_with(
      "streamed",
      {"gemm m=301 n=3501 k=3 bias=1 act=relu", "gemm m=9001 n=61 k=1 ldc=64 dtype=f64 tb=1",
       "gemm m=50001 n=7 k=2 batch=3 stride_b=0 prepack=b",
       "conv2d x=2x2x41x39 k=333 kernel=3 pad=1 layout=nhwc bias=1",
       "conv2d x=1x1x150x141 k=50 kernel=3 pad=1 layout=nhwc y_strides=0x1x8000x53",
       "conv2d x=3x4x37x37 k=260 kernel=1 bias=1 act=relu"});
}

TEST_P(CpuPlans, ClippedWindowsLeaveOutThePadding) {
  EXPECT_GT(check_plans_with("clipped", random_convolutions(200)), 60);
  expect_plans_with(
      "clipped",
      {"conv2d x=1x70x33x33 k=50 kernel=3 dilation=12 pad=12 layout=nhwc bias=1 residual=1",
       "conv2d x=2x21x8x8 k=72 kernel=11 pad=5 layout=nchw8 act=relu",
       "conv2d x=1x3x4x90 k=20 kernel=3x5 stride=1x2 pad=9,8,7,6 bias=1",
       "conv2d x=1x3000x3x3 k=8 kernel=3 pad=1 layout=nhwc epilogue=acc*s operands=s:tensor"});
}

TEST_P(CpuPlans, TinyImagesAreNotStagedInManyPhases) {
  EXPECT_THAT(
      plans("conv2d x=64x1x19x10 k=3 kernel=3 stride=4 pad=1 layout=nhwc", target()).front().name,
      testing::Not(testing::StartsWith("planar")));
}

TEST_P(CpuPlans, AStencilHasEveryBorderAndStride) {
  std::vector<Problem> problems;
  while (problems.size() < 250) {
    const int64_t groups = random.between(1, 5);
    const Size2d kernel(random.pick({1, 2, 3, 3, 7}), random.pick({1, 2, 3, 5, 9}));
    const Size2d dilation(random.pick({1, 1, 3}), random.pick({1, 1, 5}));
    const auto pad = [&] { return random.between(0, random.pick({2, 2, 20})); };
    Conv2d conv{.x = {random.between(1, 2), groups * random.pick({1, 1, 3}),
                      (kernel.h - 1) * dilation.h + random.between(1, random.pick({4, 90})),
                      (kernel.w - 1) * dilation.w + random.between(1, random.pick({9, 200}))},
                .k = groups * random.pick({1, 1, 2}),
                .kernel = kernel,
                .stride = {random.between(1, 3), random.pick({1, 1, 2, 4})},
                .dilation = dilation,
                .pad = {pad(), pad(), pad(), pad()},
                .groups = groups,
                .flip = random.one_in(2)};
    choose_epilogue(conv, random);
    problems.push_back(sometimes_with_expression(conv, target(), random));
  }
  EXPECT_GT(check_plans_with("stencil", problems), 200);
  expect_plans_with("stencil", {"conv2d x=1x2x700x300 k=2 groups=2 kernel=13 pad=6",
                                "conv2d x=1x3x1x9000 k=3 groups=3 kernel=1x128 pad=0,127,0,0",
                                "conv2d x=1x30000x4x5 k=1 kernel=3"});
}

TEST_P(CpuPlans, AFewFiltersAreDotProducts) {
  expect_plans_with(
      "dots pixels",
      {"conv2d x=2x113x9x70 k=7 kernel=3 stride=2 pad=1 layout=nhwc bias=1 act=relu",
       "conv2d x=1x34x5x600 k=2 groups=2 kernel=2x5 dilation=1x40 pad=4,170,3,9 layout=nhwc "
       "residual=1",
       "conv2d x=1x64x6x6 k=12 kernel=11 pad=5 flip=1 layout=nhwc epilogue=acc*r operands=r:row",
       "conv2d x=2x20x4x9 k=3 kernel=3 layout=nhwc x_strides=0x1x-200x-21 per_sample=1",
       "conv2d x=1x90000x3x4 k=1 kernel=3 layout=nhwc"});
}

TEST_P(CpuPlans, APointwiseLayerInNchwIsAProduct) {
  expect_plans_with("swapped pointwise",
                    {"conv2d x=2x300x9x11 k=50 kernel=1 bias=1 residual=1 act=relu",
                     "conv2d x=1x7x1x99 k=1 kernel=1 bias=1 x_strides=0x120x0x1 y_strides=0x0x0x1",
                     "conv2d x=2x99x4x5 k=20 kernel=1 per_sample=1 bias=1",
                     "conv2d x=2x2000x14x15 k=9 kernel=1 bias=1 epilogue=acc*r+g-s "
                     "operands=r:row,g:image_channel,s:tensor"});
}

TEST_P(CpuPlans, EstimatesAndScratchStayInBoundsForExtremeProblems) {
  const Runtime runtime = diskless_runtime(1);
  for (const char* line :
       {"conv2d x=1x256x28x28 k=64 kernel=3 x_strides=0x1x7168x-256", "gemm m=1 n=1 k=268435456",
        "gemm m=70 n=9 k=16777216 ta=1", "conv2d x=1x1x24x1048576 k=1 kernel=1x3 epilogue=acc*acc",
        "conv2d x=1x1x2x8 k=1 kernel=1 stride=2147483647x1 x_strides=0x0x1099511627776x1"}) {
    for (const PlanSummary& plan : plans(line, target())) {
      EXPECT_GT(plan.estimated_seconds, 0) << line << "  # " << plan.name;
      EXPECT_LT(runtime.compile_plan(line, target(), plan.name).workspace_size(), 9 << 20)
          << line << "  # " << plan.name;
    }
  }
}

TEST_P(CpuPlans, EveryPlanOfAProductTakesThePackedBOfAnother) {
  const Runtime runtime = diskless_runtime();
  const std::vector<float> b(std::size_t{90} * 70, 1);
  const Packed packed = runtime.compile("gemm m=1 n=70 k=90 prepack=b", target()).pack(b.data());
  const Problem other = "gemm m=5000 n=70 k=90 prepack=b";
  for (const PlanSummary& plan : plans(other, target()))
    EXPECT_TRUE(runtime.compile_plan(other, target(), plan.name).accepts(packed)) << plan.name;
}

TEST_P(CpuPlans, DepthwiseLayersWithLongRowsOfTapsOrImagesBeyondL3) {
  expect_plans_with(
      "lanewise", {"conv2d x=2x19x3x70 k=19 kernel=2x29 stride=1x2 pad=1x20 groups=19 layout=nhwc",
                   "conv2d x=1x333x118x118 k=333 kernel=3 pad=1 groups=333 layout=nhwc"});
}

}  // namespace
}  // namespace shapejit::test
