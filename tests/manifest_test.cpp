#include "jit/files.hpp"
#include "tests/support.hpp"

namespace shapejit::test {
namespace {

std::vector<std::string> summarize(const std::vector<ManifestRow>& rows) {
  std::vector<std::string> lines;
  lines.reserve(rows.size());
  for (const ManifestRow& row : rows)
    lines.push_back(fmt::format("{}|{}|{}", row.problem.line(), row.name, row.count));
  return lines;
}

TEST(Manifest, ReadsTheSameHoweverItWasSaved) {
  for (const char* text : {
           "conv2d x=1x2x3x3 k=4 kernel=1x1 act=relu name=First count=3\ngemm m=1 n=2 k=3\n",
           "\xEF\xBB\xBF# A net\r\n\r\nCONV2D\tX=1X2X3X3  K=4 Kernel=1 ACT=ReLU Name=First count=3 "
           "# why\r\n"
           "  \t\r\n Gemm k=3 n=2 m=1",
           "conv2d x=1x2x3x3 k=4 kernel=1x1 act=relu name=First count=3\r# c\rgemm m=1 n=2 k=3\r",
       }) {
    EXPECT_THAT(summarize(parse_manifest(text)),
                testing::ElementsAre("conv2d x=1x2x3x3 k=4 kernel=1x1 act=relu|First|3",
                                     "gemm m=1 n=2 k=3||1"));
  }
}

TEST(Manifest, AnyKindOfSpaceEndsAName) {
  for (const char* space : {"\u00A0", "\u202F", "\u3000", "\u200B", "\uFEFF", "\f"}) {
    EXPECT_THAT(
        summarize(parse_manifest(fmt::format("gemm{0}m=1 n=2 k=3 name=é{0}tb=1{0}", space))),
        testing::ElementsAre("gemm m=1 n=2 k=3 tb=1|é|1"));
  }
}

TEST(Manifest, ANameThatSwallowsAFieldIsRefused) {
  // The non-breaking spaces of Windows-1252 and Mac Roman, and a soft hyphen.
  for (const char* space : {"\xA0", "\xCA", "\u00AD"}) {
    expect_error<InvalidProblem>("name", "tb=1", [&] {
      parse_manifest(fmt::format("gemm m=1 n=2 k=3 name=a{}TB=1", space));
    });
  }
  EXPECT_EQ(parse_manifest("gemm m=1 n=2 k=3 name=größe=k=3").at(0).name, "größe=k=3");
}

TEST(Manifest, Utf16IsRefusedByName) {
  using namespace std::string_view_literals;
  for (const auto text : {"\xFF\xFEg\0e\0"sv, "\xFE\xFF\0#\0 "sv, "#\0\n\0"sv})
    expect_error<InvalidProblem>("", "UTF-16", [&] { parse_manifest(text); });
}

TEST(Manifest, AnEndlessFileOfAnotherKindIsRefused) {
  for (const char* file : {"/dev/zero", "/dev/urandom"})
    EXPECT_THROW(read_manifest(file), InvalidProblem);
}

TEST(Manifest, LinesAndCommentsMaySpanTheFilesPieces) {
  const TempDir folder;
  std::string text = "#" + std::string(200'000, 'x') + "\r\n";
  for (int i = 0; i < 10'000; ++i) text += "gemm m=1 n=2 k=3\r\n";
  write_file(folder / "long.txt", text);
  EXPECT_EQ(read_manifest(folder / "long.txt").size(), 10'000);
  write_file(folder / "long.txt", text + "gemm m=1");
  expect_error<InvalidProblem>("n", "long.txt:10002", [&] { read_manifest(folder / "long.txt"); });
}

TEST(Manifest, OverridesReachOnlyTheOperationsThatHaveTheField) {
  const auto rows = parse_manifest(
      "conv2d x=1x2x3x3 k=4 kernel=1 layout=nchw8\ngemm m=1 n=2 k=3\ntranspose shape=2x2",
      {"batch=32", "layout=nhwc", "bias=1"});
  EXPECT_THAT(
      summarize(rows),
      testing::ElementsAre("conv2d x=32x2x3x3 k=4 kernel=1x1 layout=nhwc bias=1||1",
                           "gemm m=1 n=2 k=3 batch=32 bias=1||1", "transpose shape=2x2||1"));
}

TEST(Manifest, AnOverrideNeedOnlySuitTheRowsItMeets) {
  EXPECT_EQ(parse_manifest("transpose shape=2x3", {"x_strides=4,1"}).at(0).problem.line(),
            "transpose shape=2x3 x_strides=4,1");
}

TEST(Manifest, ABadOverrideIsRefusedEvenWithNoRows) {
  expect_error<InvalidArgument>("colour", "no operation",
                                [] { parse_manifest("", {"colour=red"}); });
  expect_error<InvalidArgument>("dtype", "f16", [] { parse_manifest("", {"dtype=half"}); });
  expect_error<InvalidArgument>("", "field=value", [] { parse_manifest("", {"batch"}); });
}

TEST(Manifest, AnErrorGivesTheFileAndLine) {
  const TempDir folder;
  write_file(folder / "net.txt", "# comment\n\ngemm m=1 n=1 k=one\n");
  expect_error<InvalidProblem>("k", "net.txt:3: k: expected a whole number, got \"one\"",
                               [&] { read_manifest(folder / "net.txt"); });
  expect_error<InvalidArgument>("", "absent.txt: No such file",
                                [&] { read_manifest(folder / "absent.txt"); });
  expect_error<InvalidArgument>("", "Is a directory", [&] { read_manifest(folder.path()); });
}

TEST(Manifest, AListGivesARowForEachValue) {
  EXPECT_THAT(
      summarize(parse_manifest("gemm m={1, 16..48..16} n=2 k=3 name={a}\r\nTRANSPOSE "
                               "shape={2..3}X{4} dtype={F16,u8} # {")),
      testing::ElementsAre("gemm m=1 n=2 k=3|{a}|1", "gemm m=16 n=2 k=3|{a}|1",
                           "gemm m=32 n=2 k=3|{a}|1", "gemm m=48 n=2 k=3|{a}|1",
                           "transpose shape=2x4 dtype=f16||1", "transpose shape=2x4 dtype=u8||1",
                           "transpose shape=3x4 dtype=f16||1", "transpose shape=3x4 dtype=u8||1"));
  EXPECT_THAT(
      summarize(parse_manifest("gemm m=1 n=1 k=1 alpha=0.5\ntranspose shape=2", {"batch={2,3}"})),
      testing::ElementsAre("gemm m=1 n=1 k=1 alpha=0.5 batch=2||1",
                           "gemm m=1 n=1 k=1 alpha=0.5 batch=3||1", "transpose shape=2||1"));
  expect_error<InvalidProblem>("", "parse_manifest", [] { Problem("gemm m={1,2} n=1 k=1"); });
}

TEST(Manifest, AWrongLineGetsItsFieldAndARemedy) {
  const std::array<const char*, 3> cases[] = {
      {"gemm n=1 k=1 m={1,2", "m", "closing brace"},
      {"gemm m={1,,2} n=1 k=1", "m", "empty value"},
      {"gemm m={9..1} n=1 k=1", "m", "upwards"},
      {"gemm m={1..9..0} n=1 k=1", "m", "upwards"},
      {"gemm m={1...9} n=1 k=1", "m", "such as 16..512"},
      {"gemm m={1..99999999999} n=1 k=1", "m", "100000 rows"},
      {"gemm m={1..400} n={1..400} k=1", "n", "100000 rows"},
      {"gemm m=1 n=1 k=1 aplha=2", "aplha", "did you mean alpha?"},
      {"conv2d x=1x1x1x1 k=1 kernel=1 padding=1", "padding", "did you mean pad?"},
      {"gemm m=1 n=1 k=1 dtype=fp16", "dtype", "did you mean f16?"},
      {"conv x=1x1x1x1", "operation", "did you mean conv2d?"}};
  for (const auto& [line, field, remedy] : cases) {
    const auto parse = [text = std::string("\n") + line] { parse_manifest(text); };
    expect_error<InvalidProblem>(field, remedy, parse);
    expect_error<InvalidProblem>(field, "line 2: ", parse);
  }
}

TEST(Manifest, EveryWorkloadParses) {
  int files = 0;
  for (const auto& file : std::filesystem::directory_iterator("bench/workloads")) {
    EXPECT_THAT(read_manifest(file), testing::Not(testing::IsEmpty())) << file;
    ++files;
  }
  EXPECT_GT(files, 5);
}

}  // namespace
}  // namespace shapejit::test
