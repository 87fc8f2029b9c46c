#include <locale>
#include <set>

#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

constexpr std::string_view kConv = "conv2d x=2x8x9x10 k=4 kernel=3x3";

std::string conv_with(std::string_view fields) {
  return fmt::format("{} {}", kConv, fields);
}

std::string normal(const Problem& problem) {
  return problem.normalized().line();
}

TEST(ProblemLine, PrintsAsItWasWritten) {
  for (const char* line : {
           "conv2d x=1x64x56x56 k=64 kernel=3x3 pad=1 layout=nhwc dtype=f16 bias=1 act=relu",
           "conv2d x=2x8x9x9 k=4 kernel=1x3 stride=2x1 dilation=2 pad=0,1,2,3 groups=2 flip=1 "
           "layout=nchw8 x_strides=999x1x-80x8 w_layout=ohwi per_sample=1 algo=direct dtype=u8 "
           "residual=1 out_dtype=s32 align=64",
           "gemm m=128 n=768 k=768 tb=1 prepack=b bias=1 act=gelu",
           "gemm m=1 n=2 k=3 ta=1 lda=7 alpha=0.1 beta=-1e-30 batch=4 stride_b=0 math=tf32",
           "local2d x=64x32x25x25 k=32 kernel=5x5 groups=2",
           "local2d_backward_data x=64x32x25x25 k=32 kernel=5x5 flip=1",
           "local2d_backward_weights x=2x1x4x4 k=1 kernel=1x1 y_strides=0x1x4x1",
           "transpose shape=1x3x224x224 perm=0,2,3,1 dtype=s8",
           "transpose shape=1x3x4x5 from=nhwc to=nchw8",
           "transpose shape=",
       }) {
    EXPECT_EQ(Problem(line).line(), line);
  }
}

TEST(ProblemLine, MeansTheSameAsTheStruct) {
  const Conv2d conv{
      .x = {1, 3, 8, 9}, .k = 5, .kernel = {3, 2}, .stride = 2, .pad = {1, 0}, .bias = true};
  EXPECT_EQ(Problem(conv).line(), "conv2d x=1x3x8x9 k=5 kernel=3x2 stride=2 pad=1x0 bias=1");
  const Problem parsed(conv_with("pad=1,2,3,4"));
  ASSERT_NE(parsed.as<Conv2d>(), nullptr);
  const Padding pad = parsed.as<Conv2d>()->pad;
  EXPECT_THAT((std::array{pad.top, pad.left, pad.bottom, pad.right}),
              testing::ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(parsed.as<Gemm>(), nullptr);
}

TEST(ProblemLine, RandomProblemsRoundTripAndNormalizeOnce) {
  Random random = seeded_random();
  for (int i = 0; i < 1000; ++i) {
    const Problem problem = random_conv2d("cpu", random);
    ASSERT_EQ(Problem(problem.line()).line(), problem.line());
    ASSERT_EQ(normal(problem.normalized()), normal(problem));
  }
}

TEST(ProblemLine, IgnoresTheGlobalLocale) {
  struct German : std::numpunct<char> {
   protected:
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const TempDir folder;
  const auto everything_written = [&] {
    const Problem problem = "gemm m=12345 n=1 k=1 alpha=1234.5";
    Runtime({.cache_dir = folder.path()}).prewarm("transpose shape=12345x2000");
    std::vector texts = {problem.line(), plans("transpose shape=12345x2000").back().name};
    for (const auto& file : folder.files()) texts.push_back(file);
    if (absence_of_nvrtc().empty())
      texts.push_back(listings(problem, "cuda:sm_90").front().content);
    return texts;
  };
  const std::vector<std::string> usual = everything_written();
  const std::locale before = std::locale::global(std::locale(std::locale::classic(), new German));
  const std::vector<std::string> in_german = everything_written();
  std::locale::global(before);
  EXPECT_EQ(usual.front(), "gemm m=12345 n=1 k=1 alpha=1234.5");
  EXPECT_EQ(in_german, usual);
}

TEST(Normalization, EqualProblemsShareAForm) {
  const std::pair<const char*, const char*> pairs[] = {
      {"conv2d x=1x4x5x6 k=2 kernel=1 dilation=3 flip=1 w_layout=ohwi out_dtype=f32 "
       "x_strides=7x30x6x1",
       "conv2d x=1x4x5x6 k=2 kernel=1x1"},
      {"gemm m=2 n=3 k=4 lda=4 ldb=3 ldc=3 stride_a=99 beta=-0", "gemm m=2 n=3 k=4"},
      {"gemm m=1 n=3 k=4 lda=9 batch=2", "gemm m=1 n=3 k=4 batch=2 stride_a=9"},
      {"transpose shape=1x3x224x224 perm=0,2,3,1 dtype=s32", "transpose shape=3x50176 perm=1,0"},
      {"transpose shape=2x1x3 perm=2,1,0 x_strides=3,77,1", "transpose shape=2x3 perm=1,0"},
      {"transpose shape=2x3x4 perm=0,1,2 dtype=s8", "transpose shape=24 perm=0 dtype=u8"},
      {"transpose shape=3x2 perm=0,1 x_strides=1,3", "transpose shape=2x3 perm=1,0"},
      {"transpose shape=1x1", "transpose shape="},
      {"transpose shape=1x16x2x3 from=nchw to=nchw8", "transpose shape=2x8x6 perm=0,2,1"},
  };
  for (const auto& [given, form] : pairs) EXPECT_EQ(normal(given), form);
}

TEST(Normalization, EachFieldMakesAnotherProblem) {
  std::set<std::string> forms = {normal(kConv)};
  for (const char* field : {"stride=2",
                            "stride=1x2",
                            "dilation=2",
                            "pad=1",
                            "pad=1,0,0,0",
                            "pad=0,0,0,1",
                            "groups=2",
                            "flip=1",
                            "layout=nhwc",
                            "x_strides=800x90x10x1",
                            "y_strides=800x90x10x1",
                            "w_layout=ohwi",
                            "per_sample=1",
                            "algo=direct",
                            "dtype=f16",
                            "bias=1",
                            "residual=1",
                            "act=relu",
                            "out_dtype=f16",
                            "math=tf32",
                            "align=64"}) {
    EXPECT_TRUE(forms.insert(normal(conv_with(field))).second) << field;
  }
}

TEST(InvalidProblems, NameTheFieldAndTheCause) {
  const std::tuple<std::string, const char*, const char*> cases[] = {
      {"", "operation", "empty"},
      {"conv4d k=1", "operation", "conv2d gemm local2d local2d_backward_data"},
      {"conv2d x=1x1x1x1 kernel=1", "k", "missing"},
      {"conv2d x=1x3x4 k=1 kernel=1", "x", "NxCxHxW"},
      {"conv2d x=1x0x4x4 k=1 kernel=1", "x", "at least 1"},
      {"conv2d x=1x1x2x2 k=1 kernel=3", "kernel", "more than the padded image"},
      {"conv2d x=99999x99999x99999x99999 k=1 kernel=1", "x", "2^48"},
      {conv_with("padding=1"), "padding", "no such field"},
      {conv_with("k=4"), "k", "twice"},
      {conv_with("pad = 1"), "", "field=value"},
      {conv_with("pad=-1"), "pad", "at least 0"},
      {conv_with("pad=1,2,3"), "pad", "top,left,bottom,right"},
      {conv_with("pad=2147483647"), "pad", "limit"},
      {conv_with("stride=0"), "stride", "at least 1"},
      {conv_with("stride=1.5"), "stride", "HxW"},
      {conv_with("stride=99999999999999999999"), "stride", "64 bits"},
      {conv_with("groups=3"), "groups", "divide"},
      {conv_with("act=tanh"), "act", "relu6"},
      {conv_with("bias=2"), "bias", "one of"},
      {conv_with("align=12"), "align", "power of two"},
      {conv_with("align=2"), "align", "at least 4"},
      {conv_with("dtype=f16 math=tf32"), "math", "f32"},
      {conv_with("y_strides=224x56x7x1"), "y_strides", "overlaps"},
      {conv_with("x_strides=-9223372036854775808x1x1x1"), "x_strides", "2^48"},
      {conv_with("name=" + std::string(5000, 'n')), "", "longer"},
      {conv_with("out_dtype=s8"), "out_dtype", "s8 or u8"},
      {conv_with("dtype=u8 out_dtype=s32 act=gelu"), "act", "no scale"},
      {"gemm m=2 n=2 k=2 dtype=s8 beta=1", "beta", "residual"},
      {"gemm m=2 n=2 k=4 lda=3", "lda", "at least"},
      {"gemm m=2 n=2 k=2 beta=1e39", "beta", "finite"},
      {"gemm m=2 n=2 k=2 alpha=nan", "alpha", "finite"},
      {"gemm m=2 n=2 k=2 batch=2 stride_c=0", "stride_c", "overlaps"},
      {"local2d x=1x1x4x4 k=1 kernel=5", "kernel", "padded image"},
      {"local2d_backward_data x=2x1x4x4 k=1 kernel=1 x_strides=0x1x4x1", "x_strides", "overlaps"},
      {"local2d_backward_weights x=1x1x4x4 k=1 kernel=1 bias=1", "bias", "no such field"},
      {"transpose shape=2x3 perm=0,0", "perm", "once"},
      {"transpose shape=2x3 perm=0,1,2", "perm", "2 axes"},
      {"transpose shape=2x3 x_strides=1", "x_strides", "2 strides"},
      {"transpose shape=2x3 y_strides=1,1", "y_strides", "overlaps"},
      {"transpose shape=1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1", "shape", "16"},
      {"transpose shape=1x2x3x4 to=nhwc", "from", "missing"},
  };
  for (const auto& [line, field, words] : cases) {
    SCOPED_TRACE(line.substr(0, 100));
    expect_error<InvalidProblem>(field, words, [text = line] { Problem{text}.line(); });
  }
  expect_error<InvalidProblem>("act", "not a known value", [] {
    Problem(Gemm{.m = 1, .n = 1, .k = 1, .act = static_cast<Activation>(99)}).line();
  });
}

TEST(UnsupportedProblems, NameTheField) {
  const std::tuple<std::string, const char*, const char*> cases[] = {
      {conv_with("dtype=f16"), "cpu:avx2", "dtype"},
      {conv_with("layout=nchw4"), "cpu:avx2", "layout"},
      {conv_with("algo=winograd6 stride=2"), "cpu:avx2", "algo"},
      {conv_with("dtype=s8"), "cpu:avx2", "layout"},
      {"gemm m=1 n=1 k=70000 dtype=u8", "cpu:avx2", "k"},
      {conv_with("dtype=f64"), "cuda:sm_90", "dtype"},
      {conv_with("algo=winograd4"), "cuda:sm_90", "algo"},
      {"gemm m=1 n=1 k=70000 dtype=u8", "cuda:sm_90", "k"},
      {"gemm m=1 n=1 k=1 dtype=u8 out_dtype=f16", "cuda:sm_90", "out_dtype"},
      {"local2d x=1x1x4x4 k=1 kernel=3 dtype=f16", "cpu:avx2", "dtype"},
      {"local2d_backward_weights x=1073741824x1x1x1 k=1 kernel=131072 pad=65536", "cpu:avx2",
       "kernel"},
      {"local2d x=1x1x4x4 k=1 kernel=3 dtype=s8", "cuda:sm_90", "dtype"},
      {"local2d_backward_data x=1x1x4x4 k=1 kernel=3 dtype=f16", "cuda:sm_90", "dtype"},
  };
  for (const auto& [line, target, field] : cases) {
    expect_error<UnsupportedProblem>(field, "", [text = line, on = target] { plans(text, on); });
  }
}

TEST(Targets, ParseAndPrint) {
  for (const char* name : {"cpu", "cpu:avx2", "cpu:avx512", "cuda", "cuda:1", "cuda:sm_90"}) {
    EXPECT_EQ(Target(name).name(), name);
  }
  EXPECT_EQ(Target("CUDA:SM_80").architecture().name(), "cuda:sm_80");
  EXPECT_THAT(Target().architecture().name(), testing::StartsWith("cpu:avx"));
  for (const char* name :
       {"", "gpu", "cpu:sse2", "cuda:", "cuda:-1", "cuda:sm_", "cuda:sm_90x", "cuda:99999"}) {
    expect_error<InvalidArgument>("target", "expected", [&] { Target(name).name(); });
  }
  expect_error<InvalidArgument>("target", "older", [] { Target("cuda:sm_75").name(); });
}

}  // namespace
}  // namespace shapejit::test
