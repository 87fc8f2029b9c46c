// The text of an expression and of its operands: what it means, and how a wrong one is refused.
#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

using testing::ElementsAre;
using testing::Field;

const Problem& product() {
  static const Problem problem = "gemm m=4 n=6 k=3 batch=2";
  return problem;
}

std::string normal(std::string_view text, std::string_view operands = "") {
  return product().with_epilogue(text, operands).normalized().line();
}

TEST(Expression, EqualOnesShareAKernel) {
  const Runtime runtime = diskless_runtime();
  runtime.compile(product().with_epilogue("acc * g + (acc > 0.5)", "g:channel"));
  for (const char* fields : {"epilogue='(.50 < ACC) + ((G*acc))' operands=G:0x0x1:F32",
                             R"(epilogue="+acc *g+(acc>5e-1) " operands="g : channel")"})
    EXPECT_EQ(runtime.compile(product().line() + " " + fields).origin(), Origin::memory) << fields;
  EXPECT_EQ(normal("acc"), product().line());
  EXPECT_EQ(normal("hswish(acc)"), product().line() + " act=hswish");
}

TEST(Expression, OnesThatRoundDifferentlyDoNot) {
  EXPECT_NE(normal("(acc + 1) + 2"), normal("acc + (1 + 2)"));
  EXPECT_NE(normal("acc - 1"), normal("1 - acc"));
  EXPECT_NE(normal("acc / 2 / 3"), normal("acc / (2 / 3)"));
  EXPECT_NE(normal("acc * g", "g:channel"), normal("acc * g", "g:row"));
  EXPECT_NE(normal("acc * g", "g:channel"), normal("acc * g", "g:channel:u8"));
  const Problem with_residual = "gemm m=1 n=1 k=1 residual=1 epilogue=relu(acc)";
  EXPECT_EQ(with_residual.normalized().line(), with_residual.line());
}

TEST(Expression, RandomOnesSurviveTheirLinesAndNormalizeOnce) {
  Random random = seeded_random();
  for (int i = 0; i < 2000; ++i) {
    const Problem problem = sweep::with_random_expression(product(), "cpu", random);
    ASSERT_EQ(Problem(problem.line()).line(), problem.line());
    const std::string once = problem.normalized().line();
    ASSERT_EQ(Problem(once).normalized().line(), once) << problem.line();
  }
}

TEST(Expression, AManifestMayListThem) {
  const auto rows = parse_manifest("gemm m=1 n=1 k=1 epilogue='{max(acc, 0), min(acc, -inf)} + 1'");
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(rows[1].problem.normalized().epilogue(), "min(acc,-inf)+1");
}

TEST(Expression, AWrongOneGetsItsPositionAndTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"acc +", "character 6: got the end, expected a number"},
      {"acc acc", "character 5: got \"acc\", expected an operator"},
      {"(acc", "character 5: got the end, expected an operator or )"},
      {"acc)", "character 4: got \")\", expected an operator; this bracket closes nothing"},
      {"1 + sigmod(acc)", "character 5: there is no function sigmod; did you mean sigmoid?"},
      {"leaky_relu(acc)", "character 1: leaky_relu takes 2 arguments, got 1"},
      {"relu", "relu is a function; write relu(acc)"},
      {"acc ** 2", "character 5: there is no **"},
      {"0 < acc < 1", "character 9: comparisons do not chain"},
      {"acc if acc else 0", "character 5: write a choice as where("},
      {"acc * 1e999", "character 7: the number does not fit"},
      {"acc; asm(\"trap;\")", "character 4: got \";"},
      {"acc */ #include", "character 6: got \"/"},
      {"acc \u00D7 2", "character 5"}};
  for (const auto& [text, words] : cases)
    expect_error<InvalidProblem>("epilogue", words, [text] { normal(text); });
}

TEST(Expression, OnePastALimitIsRefused) {
  const auto repeated = [](const char* start, const char* part, int times) {
    std::string text = start;
    while (times-- > 0) text += part;
    return text;
  };
  EXPECT_NO_THROW(normal(repeated("acc", "+1", 64)));
  const std::pair<std::string, const char*> cases[] = {
      {repeated("acc", "+1", 65), "more than 64 operations"},
      {repeated("", "(", 1000), "nested more than 100"},
      {repeated("acc", " ", 1'000'000), "longer than 2048"},
      {"a+b+c+d+e+f+g+h+i", "has 9 operands"},
      {repeated("", "a", 33), "at most 32"}};
  for (const auto& [text, words] : cases)
    expect_error<InvalidProblem>("epilogue", words, [&text] { normal(text); });
}

TEST(Expression, WrongOperandsAreNamed) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "gamma is missing"},
      {"gama:channel", "did you mean gamma?"},
      {"gamma", "expected name:shape"},
      {"gamma:chanel", "did you mean channel?"},
      {"gamma:0x1", "each of the output's 3 axes"},
      {"gamma:row,GAMMA:row", "declared twice"},
      {"gamma:row:s32", "a float or an 8-bit integer"}};
  for (const auto& [operands, words] : cases)
    expect_error<InvalidProblem>("operands", words,
                                 [operands] { normal("acc * gamma", operands); });
  expect_error<UnsupportedProblem>("operands", "not f16", [] {
    plans("gemm m=2 n=2 k=2 dtype=f64 epilogue=acc*g operands=g:row:f16");
  });
  expect_error<InvalidProblem>("epilogue", "transpose has none",
                               [] { Problem("transpose shape=2x2").with_epilogue("-acc"); });
  expect_error<InvalidProblem>("epilogue", "s32", [] {
    Problem("gemm m=1 n=1 k=1 dtype=u8 out_dtype=s32 epilogue=-acc").line();
  });
  expect_error<InvalidProblem>("", "needs quotes",
                               [] { Problem("gemm m=1 n=1 k=1 epilogue=acc * 2").line(); });
}

TEST(Expression, TheTableOfOperandsSaysWhereEachLies) {
  const Problem problem =
      "conv2d x=2x3x4x5 k=6 kernel=1 layout=nhwc dtype=u8 bias=1 epilogue=e+d+c+b+a "
      "operands=a:scalar,b:channel,c:image_channel,d:row:u8,e:tensor";
  const auto row = [](const char* name, DType dtype, const std::vector<int64_t>& strides) {
    return testing::AllOf(Field(&OperandInfo::name, name), Field(&OperandInfo::dtype, dtype),
                          Field(&OperandInfo::strides, strides));
  };
  EXPECT_THAT(
      problem.operands(),
      ElementsAre(row("x", DType::u8, {60, 1, 15, 3}), row("w", DType::s8, {3, 1, 1, 1}),
                  row("y", DType::u8, {120, 1, 30, 6}), row("bias", DType::s32, {1}),
                  row("w_scale", DType::f32, {1}), row("a", DType::f32, {0, 0, 0, 0}),
                  row("b", DType::f32, {0, 1, 0, 0}), row("c", DType::f32, {6, 1, 0, 0}),
                  row("d", DType::u8, {20, 0, 5, 1}), row("e", DType::f32, {120, 1, 30, 6})));
}

TEST(Expression, AUsersNameNeverReachesTheSource) {
  SKIP_IF_ABSENT(absence_of_nvrtc());
  const Problem problem =
      product().with_epilogue("acc * __global__ + zebra", "__global__:row,zebra:channel");
  for (const Listing& listing : listings(problem, "cuda:sm_90"))
    EXPECT_THAT(listing.content, testing::Not(HasSubstr("zebra"))) << listing.file_name;
}

}  // namespace
}  // namespace shapejit::test
