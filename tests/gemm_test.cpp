#include <sys/mman.h>

#include "src/checking/verify/trial.hpp"
#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

class GemmSweep : public Sweep {};
RUN_ON_ALL_TARGETS(GemmSweep);

class CpuGemmSweep : public Sweep {};
RUN_ON_CPUS(CpuGemmSweep);

class GpuGemmSweep : public Sweep {};
RUN_ON_GPU(GpuGemmSweep);

TEST_P(GemmSweep, RandomProblems) {
  const int count = target().is_cuda() ? 150 : 2000;
  std::vector<Problem> problems;
  problems.reserve(count);
  for (int i = 0; i < count; ++i) problems.emplace_back(random_gemm(target(), random));
  check(problems, 3);
}

TEST_P(CpuGemmSweep, EveryTailOfTheRegisterTile) {
  std::vector<Problem> problems;
  for (int64_t m = 1; m <= 33; ++m) {
    for (int64_t n = 1; n <= 33; ++n)
      problems.emplace_back(Gemm{.m = m,
                                 .n = n,
                                 .k = random.between(1, 33),
                                 .dtype = random.pick({DType::f32, DType::f64})});
  }
  check(problems, every_plan());
}

TEST_P(GemmSweep, MoreMatricesThanAGridAxisHolds) {
  check({"gemm m=2 n=3 k=4 batch=65535", "gemm m=1 n=16 k=16 batch=65537 tb=1 dtype=s8"}, 2);
}

// Blocks then take several tiles each.
TEST_P(GpuGemmSweep, MoreTilesThanMultiprocessors) {
  check({"gemm m=4000 n=3000 k=200 dtype=f16 bias=1 residual=1",
         "gemm m=1000 n=520 k=400 batch=20 tb=1 dtype=u8 bias=1",
         "gemm m=3000 n=2100 k=72 prepack=b math=tf32 beta=1"},
        9);
}

TEST_P(CpuGemmSweep, LargeProducts) {
  check({"gemm m=1100 n=200 k=1300 tb=1 bias=1 act=gelu", "gemm m=35 n=700 k=2048 prepack=b beta=1",
         "gemm m=300 n=130 k=900 ta=1 prepack=a dtype=f64 residual=1 act=silu",
         "gemm m=700 n=150 k=3001 dtype=s8 bias=1", "gemm m=3 n=700 k=1100 prepack=b",
         "gemm m=1 n=3000 k=1301 prepack=b dtype=u8"},
        every_plan());
}

TEST_P(CpuGemmSweep, AMatrixByAFewVectorsInEveryOrientation) {
  std::vector<Problem> problems;
  for (int i = 0; i < 200; ++i) {
    const auto length =
        random.pick<int64_t>({1, random.between(2, 40), random.between(65, 300), 4100});
    Gemm gemm{.m = length,
              .n = random.pick({1, 1, 2, 3, 4, 7, 11}),
              .k = random.between(65, length > 300 ? 150 : 9000),
              .ta = random.one_in(2),
              .tb = random.one_in(2),
              .alpha = random.pick({1.0, -0.5}),
              .beta = random.pick({0.0, 2.0}),
              .batch = random.pick({1, 1, 2}),
              .dtype = random.pick({DType::f32, DType::f64})};
    if (random.one_in(2)) std::swap(gemm.m, gemm.n);
    if (random.one_in(3)) gemm.lda = (gemm.ta ? gemm.m : gemm.k) + 3;
    if (random.one_in(3)) gemm.ldb = (gemm.tb ? gemm.k : gemm.n) + 5;
    if (random.one_in(3)) gemm.ldc = gemm.n + 2;
    choose_epilogue(gemm, random);
    problems.push_back(sometimes_with_expression(gemm, target(), random));
  }
  EXPECT_GT(check_plans_with("narrow", problems), 120);
}

TEST_P(CpuGemmSweep, ShortRowsBeyondL3AreReadInSeveralStreams) {
  EXPECT_GE(check_plans_with("narrow columns",
                             {"gemm m=1 n=150 k=30003", "gemm m=300 n=2 k=8000 ta=1 dtype=f64"}),
            2);
}

TEST_P(CpuGemmSweep, AMatrixByAVectorNeedsNoWorkspace) {
  for (const char* line :
       {"gemm m=4096 n=1 k=4096 ta=1", "gemm m=1 n=3072 k=768 tb=1", "gemm m=1 n=1 k=1000000"}) {
    const Kernel kernel = diskless_runtime().compile(line, target());
    EXPECT_EQ(kernel.workspace_size(), 0) << line << "  # " << kernel.plan();
  }
}

TEST_P(CpuGemmSweep, ABatchWithABroadcastOperandIsOneProduct) {
  for (const char* fields :
       {"m=5 n=70 k=33 stride_b=0 bias=1 residual=1",
        "m=1 n=70 k=33 stride_b=0 stride_a=40 stride_c=90 ta=1",
        "m=5 n=70 k=33 stride_b=0 prepack=b", "m=5 n=70 k=32 stride_b=0 dtype=u8 bias=1",
        "m=5 n=70 k=33 stride_b=0 epilogue=acc*r+s-g operands=r:row,s:tensor,g:channel",
        "m=70 n=1 k=90 stride_a=0 beta=2", "m=70 n=1 k=90 stride_a=0 ta=1 lda=75 stride_c=80",
        "m=70 n=1 k=90 stride_a=0 epilogue=acc*r+s-g operands=r:0x1x0,s:tensor,g:image_channel"}) {
    EXPECT_GT(check_plans_with("merged", {fmt::format("gemm batch=19 {}", fields)}), 0) << fields;
  }
  EXPECT_THAT(plans("gemm m=4096 n=1 k=4096 batch=192 stride_a=0", target()).front().name,
              testing::AnyOf(HasSubstr("merged"), HasSubstr("stacked")));
}

TEST_P(CpuGemmSweep, ABatchWithOneAIsOneProduct) {
  for (const char* fields :
       {"n=3", "n=5 tb=1", "n=5 tb=1 ldb=91 stride_b=500 ta=1 ldc=7", "n=2 alpha=3 bias=1 act=relu",
        "n=17 residual=1", "n=4 epilogue=acc*r+s-g operands=r:0x1x0,s:tensor,g:image_channel"}) {
    EXPECT_GT(
        check_plans_with("stacked", {fmt::format("gemm batch=19 m=70 k=90 stride_a=0 {}", fields)}),
        0)
        << fields;
  }
  EXPECT_THAT(plans("gemm m=2048 n=3 k=2048 batch=64 stride_a=0", target()).front().name,
              HasSubstr("stacked"));
}

TEST_P(GemmSweep, AnEmptySumLeavesTheEpilogue) {
  check({"gemm m=4 n=4 k=0", "gemm m=4 n=20 k=0 beta=0.5 bias=1 act=relu",
         "gemm m=4 n=4 k=0 prepack=ab", "gemm m=7 n=70 k=0 dtype=u8 bias=1"});
}

TEST_P(GemmSweep, AnEmptyOutputAcceptsNull) {
  for (const char* line :
       {"gemm m=0 n=4 k=4", "gemm m=4 n=0 k=4 bias=1", "gemm m=4 n=4 k=4 batch=0"}) {
    EXPECT_NO_THROW(diskless_runtime().compile(line, target())({})) << line;
  }
}

/// Each long row of a sparse mapping holds a row of A, of B and of C.
void check_far_rows(const Gemm& gemm, const Kernel& kernel) {
  const int64_t side = gemm.m;
  const int64_t leading = gemm.lda.value_or(side);
  const std::size_t bytes = side * leading * sizeof(float);
  void* mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) GTEST_SKIP() << "no room for a sparse mapping";
  madvise(mapping, bytes, MADV_NOHUGEPAGE);
  auto* a = static_cast<float*>(mapping);
  float* b = a + side;
  float* c = b + side;
  // A shifts B's rows by one.
  const auto at = [&](bool transposed, int64_t row, int64_t column) {
    return transposed ? column * leading + row : row * leading + column;
  };
  for (int64_t row = 0; row < side; ++row) {
    a[at(gemm.ta, row, (row + 1) % side)] = 1;
    for (int64_t column = 0; column < side; ++column)
      b[at(gemm.tb, row, column)] = static_cast<float>(row * side + column);
  }
  const Buffer workspace = kernel.make_workspace();
  kernel({.a = a, .b = b, .c = c}, {.workspace = workspace});
  int wrong = 0;
  for (int64_t i = 0; i < side * side; ++i)
    wrong +=
        c[at(false, i / side, i % side)] == b[at(gemm.tb, (i / side + 1) % side, i % side)] ? 0 : 1;
  EXPECT_EQ(wrong, 0) << kernel.problem().line() << "  # " << kernel.plan();
  munmap(mapping, bytes);
}

TEST_P(CpuGemmSweep, RowsFurtherApartThanADisplacementReaches) {
  for (const ManifestRow& row : parse_manifest(R"(
      gemm m=150 n=150 k=150 lda=4800000 ldb=4800000 ldc=4800000 ta={0,1} tb={0,1}
      gemm m=15 n=15 k=15 lda=600000000 ldb=600000000 ldc=600000000 ta={0,1} tb={0,1})")) {
    for (const PlanSummary& plan : plans(row.problem, target()))
      check_far_rows(*row.problem.as<Gemm>(),
                     diskless_runtime().compile_plan(row.problem, target(), plan.name));
  }
}

TEST_P(CpuGemmSweep, FewRowsReadAPackedBFromEndToEnd) {
  for (const ManifestRow& row : parse_manifest("gemm m={1,2,6} n=768 k=3072 tb=1 prepack=b"))
    EXPECT_THAT(plans(row.problem, target()).front().name, testing::HasSubstr("x3072 a=in_place"));
}

TEST_P(CpuGemmSweep, EverySmallProductHasABareFunction) {
  const Runtime runtime = diskless_runtime();
  for (int i = 0; i < 500; ++i) {
    Gemm gemm{.m = random.between(1, 64),
              .n = random.between(1, 64),
              .k = random.between(1, 64),
              .ta = random.one_in(2),
              .tb = random.one_in(2),
              .beta = random.pick({0.0, 1.0}),
              .dtype = random.pick({DType::f32, DType::f64})};
    if (random.one_in(4)) gemm.lda = gemm.ldb = random.pick({64, 1024});
    verify::Trial trial(gemm, target());
    SCOPED_TRACE(trial.problem().line());
    const Kernel kernel = runtime.compile(gemm, target());
    const verify::Trial::Placed& placed = trial.sets().front();
    const auto call = [&](void*) {
      kernel.function()(placed.x().pointer(), placed.w().pointer(), placed.y().pointer());
    };
    ASSERT_EQ(trial.check(call, verify::Tolerance::of(gemm.dtype, kernel.algorithm())).failure, "");
  }
  for (const char* line :
       {"gemm m=4 n=4 k=4 bias=1", "conv2d_backward_weights x=1x8x4x4 k=16 kernel=1"}) {
    expect_error<UnsupportedProblem>("", "no bare function",
                                     [&] { runtime.compile(line, target()).function(); });
  }
}

TEST_P(GemmSweep, APackedBServesKernelsOfAnotherM) {
  const Runtime runtime = diskless_runtime();
  const Buffer a = uploaded(target(), std::vector<float>{1, 2, 3, 4});
  const std::vector<float> b = {1, 10, 100, 1000};
  const Packed packed = runtime.compile("gemm m=500 n=2 k=2 prepack=b", target()).pack(b.data());
  const Kernel other = runtime.compile("gemm m=2 n=2 k=2 prepack=b", target());
  EXPECT_TRUE(other.accepts(packed));
  EXPECT_FALSE(runtime.compile("gemm m=2 n=1 k=4 prepack=b", target()).accepts(packed));
  std::vector<float> c(4);
  const Buffer result = uploaded(target(), c);
  other({.a = a.data(), .b = packed, .c = result.data()});
  result.download(c.data());
  EXPECT_THAT(c, testing::ElementsAre(201, 2010, 403, 4030));
}

}  // namespace
}  // namespace shapejit::test
