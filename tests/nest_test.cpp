// Elementwise work, reductions, normalization, pooling, resizing and gathers.
#include <cmath>
#include <numeric>

#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

using sweep::drawer_of;

class Nests : public Sweep {
 protected:
  template <class Op>
  void check_random() {
    std::vector<Problem> problems;
    while (std::ssize(problems) < (target().is_cuda() ? 40 : 120)) {
      const Problem problem = drawer_of<Op>().draw(target(), random);
      problems.push_back(random.one_in(6) ? with_run_time_extent(problem, random) : problem);
    }
    check(problems, target().is_cuda() ? 1 : 8);
  }

  /// Runs each plan on f32 operands, which are x and then y.
  static void for_each_result(const Problem& problem, const std::vector<float>& x,
                              const std::function<void(const std::vector<float>&)>& expect) {
    const OperandInfo out = problem.operands().back();
    std::vector<float> y(
        std::reduce(out.shape.begin(), out.shape.end(), int64_t{1}, std::multiplies()));
    const Buffer from = uploaded(target(), x);
    std::vector<PlanSummary> left = plans(problem, target());
    Random random = seeded_random();
    for (int i = 0; i < 6 && !left.empty(); ++i) {
      const Kernel kernel =
          diskless_runtime().compile_plan(problem, target(), draw_plan(left, random));
      SCOPED_TRACE(problem.line() + "  # " + kernel.plan());
      const Buffer to = uploaded(target(), std::vector<float>(y.size(), 77));
      const Buffer workspace = kernel.make_workspace();
      kernel({.x = from.data(), .y = to.data()}, {.workspace = workspace});
      to.download(y.data());
      expect(y);
    }
  }
};
RUN_ON_ALL_TARGETS(Nests);

TEST_P(Nests, RandomElementwise) {
  check_random<Elementwise>();
}

TEST_P(Nests, RandomReductions) {
  check_random<Reduce>();
}

TEST_P(Nests, RandomNormalizations) {
  check_random<Normalize>();
}

TEST_P(Nests, GenericKernelsAreRightAndShareTheirCode) {
  const Runtime runtime({.cache_dir = ""});
  for (int i = 0; i < 10; ++i) {
    for (const Problem& problem :
         {drawer_of<Elementwise>().draw(target(), random),
          drawer_of<Reduce>().draw(target(), random), drawer_of<Normalize>().draw(target(), random),
          drawer_of<Gather>().draw(target(), random)})
      EXPECT_EQ(failure_of(runtime.compile_generic(problem, target())), "") << problem.line();
  }
  const auto softmax = [&](int64_t side) {
    return runtime.compile_generic(fmt::format("normalize shape=3x{0}x{0} kind=softmax", side),
                                   target());
  };
  EXPECT_EQ(softmax(9).is_generic(), target().is_cuda());
  const auto compiled = runtime.counters().compiled;
  for (const int64_t side : {2, 31, 127}) EXPECT_EQ(failure_of(softmax(side)), "");
  EXPECT_EQ(runtime.counters().compiled, compiled);
}

TEST_P(Nests, RandomPooling) {
  check_random<Pool2d>();
}

TEST_P(Nests, RandomResizing) {
  check_random<Resize2d>();
}

TEST_P(Nests, RandomGathers) {
  check_random<Gather>();
}

TEST_P(Nests, LongRowsAndLargeOutputs) {
  check({"reduce shape=9000001 kind=mean", "reduce shape=900x10007 kind=max",
         "reduce shape=200000x24 axes=0", "normalize shape=2x1500000",
         "normalize shape=3x400001 kind=softmax", "normalize shape=40000x32 axes=0 kind=rms",
         "normalize shape=2x60x96x96 axes=1,2,3 groups=6 x_strides=552960,1,5760,60",
         "elementwise shape=1100003 epilogue=acc*s operands=s:tensor",
         "elementwise shape=1100x1024 x_strides=1,1100",
         "pool2d x=1x4x1x241408 kind=mean kernel=1x769 stride=1x64 pad=0x300",
         "pool2d x=2x48x112x112 kernel=3 stride=1 pad=1 layout=nhwc",
         "resize2d x=1x17x128x128 size=256 mode=bilinear"},
        3);
}

class CpuNests : public Sweep {};
RUN_ON_CPUS(CpuNests);

TEST_P(CpuNests, ColumnsInSeveralBlocksAndParts) {
  const std::string groups =
      "normalize shape=2x350x401 axes=1,2 groups=50 x_strides=140350,1,350 y_strides=140350,1,350";
  EXPECT_EQ(
      check_plans_with(
          "columns", {"reduce shape=2x379x1043 axes=1 kind=mean epilogue=acc*g operands=g:tensor",
                      "reduce shape=3x1100 axes=0 kind=max dtype=bf16",
                      "normalize shape=2x190x531 axes=1 kind=rms dtype=f16",
                      "normalize shape=2x21x26000 axes=1 kind=softmax",
                      groups + " epilogue=silu(acc*g) operands=g:0x1x0", groups + " kind=softmax"}),
      7);
}

TEST_P(CpuNests, AFunctionOfASmallOperandIsTabulated) {
  const std::string gated = "elementwise shape=2x70x37 epilogue=acc*sigmoid(g) operands=g:";
  const auto has_table = [](const std::string& line) {
    return diskless_runtime().compile(line, target()).workspace_size() > 0;
  };
  EXPECT_TRUE(has_table(gated + "image_channel"));
  EXPECT_FALSE(has_table(gated + "tensor"));
  check({gated + "image_channel", gated + "channel dtype=f16", gated + "0x0x2",
         "elementwise shape=9000x37 epilogue=acc*exp(g)+tanh(h) operands=g:channel,h:scalar",
         "elementwise shape=90x37 epilogue=(acc+g)*exp(g) operands=g:channel",
         "normalize shape=90x37 kind=softmax epilogue=where(erf(g)>0,acc,1) operands=g:channel"},
        3);
}

class GpuNests : public Sweep {};
RUN_ON_GPU(GpuNests);

TEST_P(GpuNests, PlansOfEachKind) {
  const std::vector<Problem> rows = {
      "reduce shape=3x9001 kind=max dtype=f16", "reduce shape=2x3000x40 axes=1 kind=mean",
      "normalize shape=5x20000 kind=softmax dtype=bf16", "normalize shape=3000x24 axes=0 dtype=f16",
      "normalize shape=3x12001 kind=rms epilogue=acc*g operands=g:channel"};
  check_some_plans_with("sliced", rows, 1);
  if (target().architecture().name() == "cuda:sm_90") check_some_plans_with("split", rows, 2);
  check_some_plans_with("apart",
                        {"normalize shape=2x60x40x40 axes=1,2,3 groups=6 x_strides=96000,1,2400,60 "
                         "y_strides=96000,1,2400,60 dtype=f16 epilogue=acc*g operands=g:0x1x0x0"},
                        2);
  check_some_plans_with(
      "shared",
      {"resize2d x=2x8x9x13 size=20x31 mode=bilinear dtype=f16",
       "pool2d x=1x16x21x21 kernel=3 stride=2 pad=1 epilogue=acc+s operands=s:tensor"},
      3);
}

TEST_P(Nests, TheVarianceIsRightForALargeMean) {
  for (const char* line : {"normalize shape=2x4096", "normalize shape=2048x4 axes=0"}) {
    // In every row, half of the values are an eighth below the mean, and half above.
    std::vector<float> x(8192);
    for (std::size_t i = 0; i < x.size(); ++i)
      x[i] = 100000.0078125F + (i / 4 % 2 == 0 ? -0.125F : 0.125F);
    for_each_result(std::string(line) + " eps=0", x, [](const std::vector<float>& y) {
      for (std::size_t i = 0; i < y.size(); ++i)
        ASSERT_NEAR(y[i], i / 4 % 2 == 0 ? -1 : 1, 2e-6) << i;
    });
  }
}

TEST_P(Nests, AMaximumKeepsANan) {
  for (const std::size_t place : {0, 17, 98}) {
    std::vector<float> x(99, -2);
    x[place] = NAN;
    for (const char* line : {"reduce shape=99 kind=max", "pool2d x=1x1x9x11 kernel=11x13 pad=1"})
      for_each_result(line, x,
                      [](const std::vector<float>& y) { EXPECT_TRUE(std::isnan(y.at(0))); });
  }
}

TEST_P(Nests, AMaximumDownColumnsKeepsANan) {
  std::vector<float> x(99, -2);
  x[40] = NAN;
  for_each_result("reduce shape=33x3 axes=0 kind=max", x, [](const std::vector<float>& y) {
    EXPECT_THAT(y, testing::ElementsAre(-2, testing::IsNan(), -2));
  });
}

TEST_P(Nests, SoftmaxTakesInfinitelySmallAndHugeTerms) {
  std::vector<float> x(100'000, -INFINITY);
  x[49'000] = x[49'999] = 3e38F;
  for_each_result("normalize shape=2x50000 kind=softmax", x, [](const std::vector<float>& y) {
    for (std::size_t i = 0; i < 50'000; ++i) {
      ASSERT_NEAR(y[i], i == 49'000 || i == 49'999 ? 0.5 : 0, 1e-7) << i;
      ASSERT_TRUE(std::isnan(y[50'000 + i])) << "as in PyTorch";
    }
  });
}

TEST_P(Nests, AMeanAtABorderKeepsAnInfinity) {
  for_each_result("pool2d x=1x1x3x3 kind=mean kernel=3 stride=1 pad=1", std::vector(9, INFINITY),
                  [](const std::vector<float>& y) { EXPECT_THAT(y, testing::Each(INFINITY)); });
}

TEST_P(Nests, AnIndexOutsideTheTableIsRefusedOrGivesNan) {
  const Kernel kernel = diskless_runtime().compile("gather shape=3 rows=2 width=1", target());
  const Buffer table = uploaded<float>(target(), {5, 6});
  const Buffer indices = uploaded<int64_t>(target(), {-1, int64_t{1} << 32, -3});
  std::vector<float> y(3, 7);
  const Buffer out = uploaded(target(), y);
  const auto call = [&] {
    kernel({.x = table.data(), .y = out.data(), .named = {{"indices", indices.data()}}});
  };
  if (target().is_cuda()) {
    call();
    out.download(y.data());
    EXPECT_THAT(y, testing::ElementsAre(6, testing::IsNan(), testing::IsNan()));
  } else {
    expect_error<InvalidArgument>("indices", "element 1 is 4294967296, and x has 2 rows", call);
    out.download(y.data());
    EXPECT_THAT(y, testing::Each(7));
  }
}

TEST(NestLines, EqualProblemsHaveOneNormalForm) {
  const std::pair<const char*, const char*> pairs[] = {
      {"elementwise shape=1x8 x_strides=99,1 out_dtype=f32 epilogue=acc", "elementwise shape=1x8"},
      {"reduce shape=2x3x4 axes=-1,0 y_strides=7,1,9", "reduce shape=2x3x4 axes=0,2"},
      {"normalize shape=2x8 axes=1 kind=softmax eps=1", "normalize shape=2x8 kind=softmax"},
      {"pool2d x=1x2x8x8 kernel=2 stride=2 count_pad=1", "pool2d x=1x2x8x8 kernel=2"},
      {"resize2d x=1x2x8x8 size=16 scale_h=2 scale_w=2", "resize2d x=1x2x8x8 size=16"}};
  for (const auto& [given, normal] : pairs) EXPECT_EQ(Problem(given).normalized().line(), normal);
}

TEST(NestLines, BadOnesAreRefusedByField) {
  const std::array<const char*, 3> cases[] = {
      {"elementwise shape=1x1x1x1x1x1x1x1x1", "shape", "past the limit of 8"},
      {"elementwise shape=4 dtype=f64", "dtype", "expected f32, f16, bf16, s8 or u8"},
      {"elementwise shape=4x4 y_strides=1,1", "y_strides", "overlaps itself"},
      {"elementwise shape=4x4 vary=2", "vary", "expected 0 or 1"},
      {"reduce shape=4x4 axes=2", "axes", "no axis 2"},
      {"reduce shape=4x4 axes=1,-1", "axes", "twice"},
      {"reduce shape=4x0", "axes", "nothing to reduce"},
      {"normalize shape=2x6x4 groups=2", "groups", "among the axes"},
      {"normalize shape=2x6x4 axes=1,2 groups=4", "groups", "must divide"},
      {"normalize shape=4 eps=-1", "eps", "not negative"},
      {"pool2d x=1x1x8x8", "kernel", "is missing"},
      {"pool2d x=1x1x8x8 kernel=9", "kernel", "more than the padded side"},
      {"pool2d x=1x1x8x8 kernel=2 pad=2", "pad", "wholly in the padding"},
      {"pool2d x=1x1x8x8 kernel=2 size=2", "size", "takes no kernel"},
      {"pool2d x=1x8x8x8 kernel=2 layout=nchw8", "layout", "nchw or nhwc"},
      {"resize2d x=1x1x8x8 size=4 align_corners=1", "align_corners", "bilinear"},
      {"resize2d x=1x1x8x8 size=4 scale_h=0", "scale_h", "between"},
      {"gather shape=4 rows=0 width=4", "rows", "at least 1"},
      {"gather shape=4 rows=2 width=4 index_dtype=u8", "index_dtype", "s32 or s64"}};
  for (const auto& [line, field, words] : cases)
    expect_error<InvalidProblem>(field, words, [text = line] { static_cast<void>(Problem(text)); });
}

TEST(NestLines, AnEmptyOneDoesNothing) {
  for (const char* line : {"elementwise shape=3x0", "reduce shape=0x4", "normalize shape=4x0",
                           "pool2d x=0x1x4x4 kernel=2", "gather shape=0 rows=2 width=2"})
    EXPECT_NO_THROW(diskless_runtime().compile(line)({})) << line;
}

}  // namespace
}  // namespace shapejit::test
