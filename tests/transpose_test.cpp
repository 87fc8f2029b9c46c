#include <algorithm>
#include <numeric>

#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

class TransposeSweep : public Sweep {};
RUN_ON_ALL_TARGETS(TransposeSweep);

TEST_P(TransposeSweep, RandomProblems) {
  std::vector<Problem> problems;
  problems.reserve(200);
  for (int i = 0; i < 200; ++i) problems.emplace_back(random_transpose(target(), random));
  check(problems);
}

TEST_P(TransposeSweep, RaggedMatricesOfEachElementSize) {
  std::vector<Problem> problems;
  for (const DType dtype : {DType::u8, DType::f16, DType::f32, DType::f64, DType::c128}) {
    for (const auto [rows, columns] :
         {Size2d(256, 128), Size2d(261, 147), Size2d(17, 3), Size2d(3, 5000)}) {
      problems.emplace_back(Transpose{.shape = {rows, columns}, .dtype = dtype});
    }
  }
  check(problems);
}

TEST_P(TransposeSweep, BetweenEveryTwoLayouts) {
  const auto layouts = {Layout::nchw, Layout::nhwc, Layout::nchw4, Layout::nchw8};
  std::vector<Problem> problems;
  for (const Layout from : layouts) {
    for (const Layout to : layouts) {
      for (const int64_t channels : {3, 12, 21, 32}) {
        problems.emplace_back(
            Transpose{.shape = {2, channels, random.between(1, 9), random.between(1, 19)},
                      .from = from,
                      .to = to,
                      .dtype = random_type(random)});
      }
    }
  }
  check(problems);
}

// On the CPU these are streamed. A guard page after y leaves it at any alignment.
TEST_P(TransposeSweep, LargeOutputs) {
  check({"transpose shape=1031x1109", "transpose shape=2048x2064 dtype=u8",
         "transpose shape=15x33x15x16x21 perm=3,0,2,4,1 dtype=f16",
         "transpose shape=130x100x23 perm=1,0,2 dtype=c128",
         "transpose shape=800x700 x_strides=-701,1 y_strides=-803,1 dtype=f64",
         "transpose shape=4200001 dtype=u8", "transpose shape=8x3x224x224 from=nchw to=nchw4",
         "transpose shape=8x13x99x101 from=nchw4 to=nchw8"},
        4);
}

// Rows that are whole cache lines, so that only y's address decides whether tiles overlap.
TEST(Transpose, ALargeOutputIsRightAtEveryAlignmentOnTheCpu) {
  constexpr int64_t kRows = 1040;
  constexpr int64_t kColumns = 1009;
  constexpr int64_t kLine = 16;
  std::vector<std::int32_t> x(kRows * kColumns);
  std::iota(x.begin(), x.end(), 1);
  const Problem problem = Transpose{.shape = {kRows, kColumns}, .dtype = DType::s32};
  const Runtime runtime = diskless_runtime();
  const std::vector<PlanSummary> all = plans(problem);
  const auto streamed = std::ranges::find(all, "streamed", &PlanSummary::algorithm);
  ASSERT_NE(streamed, all.end());
  for (const Kernel& kernel :
       {runtime.compile_plan(problem, "cpu", streamed->name), runtime.compile_generic(problem)}) {
    for (int64_t shift = 0; shift < kLine; ++shift) {
      std::vector<std::int32_t> y(x.size() + 2 * kLine);
      std::vector<std::int32_t> expected = y;
      for (int64_t i = 0; i < std::ssize(x); ++i)
        expected[shift + i % kColumns * kRows + i / kColumns] = x[i];
      kernel({.x = x.data(), .y = &y[shift]});
      EXPECT_TRUE(y == expected) << kernel.plan() << " at " << shift;
    }
  }
}

TEST_P(TransposeSweep, ExtremeRanksAndExtents) {
  check({"transpose shape=", "transpose shape=7", "transpose shape=1x1x1", "transpose shape=3x0x2",
         "transpose shape=2097153x2 dtype=u8",
         "transpose shape=2x5x3x3 from=nhwc to=nchw4 dtype=c128 align=8",
         Transpose{.shape = std::vector<int64_t>(16, 2)}});
}

// Cut to 32 bits, the two matrices would lie on each other. Few of the pages are ever touched.
TEST_P(TransposeSweep, OffsetsPast32Bits) {
  std::vector<std::uint8_t> x(std::size_t{2} * 40 * 48);
  for (std::uint8_t& byte : x) byte = random.between(0, 255);
  const Buffer dense = uploaded(target(), x);
  const Buffer wide(target(), (std::size_t{1} << 32) + x.size());
  const Buffer back(target(), x.size());
  const Runtime runtime = diskless_runtime();
  runtime.compile("transpose shape=2x40x48 perm=0,2,1 dtype=u8 y_strides=4294967296,40,1",
                  target())({.x = dense.data(), .y = wide.data()});
  runtime.compile("transpose shape=2x48x40 perm=0,2,1 dtype=u8 x_strides=4294967296,40,1",
                  target())({.x = wide.data(), .y = back.data()});
  std::vector<std::uint8_t> y(x.size());
  back.download(y.data());
  EXPECT_EQ(y, x);
}

TEST(Transpose, FollowsNumpy) {
  const std::vector<std::uint8_t> x = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  std::vector<std::uint8_t> y(12);
  diskless_runtime().compile("transpose shape=2x2x3 perm=2,0,1 dtype=u8")(
      {.x = x.data(), .y = y.data()});
  EXPECT_THAT(y, testing::ElementsAre(0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11));
}

TEST(Transpose, HugeShapesCompileWithoutAllocating) {
  for (const char* line :
       {"transpose shape=5800x5800x64 perm=2,1,0 dtype=u8", "transpose shape=2147483647x3"}) {
    EXPECT_EQ(diskless_runtime().compile(line).workspace_size(), 0) << line;
    if (!absence_of_nvrtc().empty()) continue;
    EXPECT_THAT(listings(line, "cuda:sm_90").front().content,
                testing::StartsWith("using Index = long long;"))
        << line;
  }
}

}  // namespace
}  // namespace shapejit::test
