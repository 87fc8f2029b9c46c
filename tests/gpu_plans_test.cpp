// The GPU's plans for unusual shapes, which a sweep of small random problems seldom reaches.
#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

using GpuPlans = Sweep;
RUN_ON_GPU(GpuPlans);

TEST_P(GpuPlans, AThinProductTakesAnyOrientationAndAlignment) {
  check_some_plans_with(
      "thin",
      {"gemm m=301 n=7 k=1001 tb=1 dtype=f16 bias=1 act=relu",
       "gemm m=301 n=7 k=1001 ta=1 dtype=f16 residual=1",
       "gemm m=5 n=333 k=777 dtype=bf16 bias=1 ta=1", "gemm m=29 n=130 k=94 tb=1 dtype=f16 align=2",
       "gemm m=64 n=16 k=2048 dtype=f16 prepack=a", "gemm m=330 n=14 k=1877 bias=1 beta=0.5",
       "gemm m=3 n=515 k=11 ta=1 tb=1 lda=5 ldb=13 ldc=520 bias=1",
       "gemm m=40 n=3 k=9001 tb=1 dtype=f16",
       "gemm m=16 n=100 k=300 math=tf32 align=4 epilogue=acc*g+r operands=g:channel,r:row",
       "gemm m=1 n=2 k=6976 batch=5", "gemm m=1 n=1 k=100001 dtype=f16",
       "gemm m=4 n=4 k=4 batch=50 dtype=f16 stride_a=-17", "gemm m=999 n=1 k=1 ldb=3 dtype=f16",
       "conv2d x=3x75x9x11 k=5 kernel=1 bias=1 residual=1",
       "conv2d x=2x150x7x5 k=6 kernel=1 groups=2 layout=nhwc dtype=f16 bias=1",
       "conv2d x=3x33x7x5 k=6 kernel=1 per_sample=1 dtype=f16"},
      4);
}

TEST_P(GpuPlans, AnOuterProductIsElementwise) {
  check_some_plans_with(
      "outer",
      {"gemm m=37 n=40 k=1 ta=1 batch=5 dtype=f16 bias=1 act=relu",
       "gemm m=37 n=43 k=1 tb=1 ldb=3 batch=5 stride_a=0 residual=1 act=gelu ldc=50",
       "gemm m=1 n=430 k=1 dtype=bf16 residual=1 bias=1 align=2"},
      2);
}

TEST_P(GpuPlans, AThreadTransposesABlockOfX) {
  check_some_plans_with(
      "crossed",
      {"elementwise shape=3x8x6x96 x_strides=4608,6,1,48 epilogue=acc+s operands=s:tensor",
       "elementwise shape=24x37 x_strides=1,24 dtype=f16 out_dtype=f32",
       "elementwise shape=2x16x64 x_strides=1024,1,16 dtype=u8 out_dtype=f16"},
      3);
}

TEST_P(GpuPlans, ALongReductionIsCutIntoSlices) {
  check_some_plans_with("slices=",
                        {"gemm m=70 n=41 k=5003 dtype=f16 bias=1 act=relu residual=1",
                         "gemm m=72 n=48 k=4104 tb=1 dtype=bf16 prepack=b batch=2 beta=2",
                         "gemm m=33 n=35 k=2501 ta=1 epilogue=acc*g+s operands=g:channel,s:tensor",
                         "gemm m=40 n=40 k=2600 tb=1 math=tf32",
                         "conv2d x=2x264x5x6 k=70 kernel=3 pad=1 layout=nhwc dtype=f16 bias=1",
                         "conv2d x=2x300x5x6 k=138 kernel=3 pad=1 groups=2 bias=1"},
                        8);
}

TEST_P(GpuPlans, PairsOfBlocksShareTheirLoads) {
  if (Target(GetParam()).architecture().name() != "cuda:sm_90") GTEST_SKIP() << "needs TMA";
  // In the last two, a block has several tiles.
  const std::vector<Problem> problems = {
      "gemm m=1800 n=760 k=328 tb=1 dtype=f16 bias=1 act=relu residual=1",
      "gemm m=1920 n=504 k=1100 ta=1 dtype=bf16",
      "gemm m=500 n=512 k=5000 prepack=b dtype=f16 batch=2",
      "gemm m=1900 n=512 k=200 tb=1 math=tf32",
      "gemm m=1900 n=512 k=592 tb=1 dtype=u8 bias=1",
      "conv2d x=5x128x19x20 k=512 kernel=3 pad=1 layout=nhwc dtype=s8 bias=1",
      "conv2d x=9x144x61x59 k=1024 kernel=3 stride=2 pad=1 layout=nhwc dtype=f16",
      "conv2d x=7x128x33x31 k=1024 kernel=3 pad=1 groups=2 layout=nhwc dtype=f16"};
  check_some_plans_with("multicast=a", problems, 3);
  check_some_plans_with("multicast=b", problems, 3);
}

TEST_P(GpuPlans, UnalignedOperandsAreCopiedFirst) {
  check_some_plans_with(
      "copied",
      {"gemm m=131 n=77 k=203 dtype=f16 bias=1", "gemm m=131 n=77 k=603 ta=1 tb=1 dtype=bf16",
       "gemm m=70 n=72 k=64 batch=3 stride_a=0 align=2 dtype=f16",
       "gemm m=67 n=72 k=100 ta=1 math=tf32 batch=2", "gemm m=67 n=71 k=101 dtype=u8 bias=1",
       "gemm m=67 n=71 k=3", "conv2d x=2x77x7x9 k=87 kernel=3 pad=1 layout=nhwc dtype=f16",
       "conv2d x=3x70x11x9 k=80 kernel=3 stride=2 pad=1 groups=2 dtype=f16",
       "conv2d x=2x37x7x9 k=40 kernel=3 pad=1 layout=nhwc dtype=s8 per_sample=1"},
      3);
}

TEST_P(GpuPlans, UnalignedRowsAreShiftedIntoPlace) {
  check({"gemm m=131 n=77 k=203 dtype=f16 bias=1 residual=1",
         "gemm m=131 n=77 k=303 ta=1 tb=1 dtype=bf16 batch=2",
         "gemm m=70 n=150 k=9 tb=1 align=2 dtype=f16", "gemm m=67 n=70 k=301 tb=1 dtype=s8 bias=1",
         "gemm m=90 n=90 k=37 bias=1 epilogue=acc*g+s operands=g:channel,s:tensor",
         "conv2d x=1x45x9x9 k=52 kernel=1 dtype=f16"},
        6);
}

TEST_P(GpuPlans, UnalignedOutputsAreStoredInWholeSectors) {
  check_some_plans_with(
      "sectors",
      {"gemm m=131 n=523 k=16 dtype=f16 bias=1 act=relu residual=1",
       "gemm m=140 n=512 k=40 ldc=515 tb=1 dtype=bf16 prepack=b beta=0.5",
       "gemm m=75 n=301 k=9 batch=3 bias=1 epilogue=acc*s operands=s:tensor",
       "gemm m=3301 n=21 k=8 dtype=f16 align=2", "gemm m=777 n=90 k=32 ldc=100 tb=1 math=tf32",
       "gemm m=200 n=333 k=32 tb=1 dtype=u8 bias=1", "gemm m=135 n=504 k=64 dtype=f16",
       "conv2d x=2x16x15x17 k=135 kernel=3 pad=1 layout=nhwc dtype=f16 bias=1"},
      4);
}

TEST_P(GpuPlans, FewChannelsExchangeTheirSumsForOddFilters) {
  check_some_plans_with("few_channels",
                        {"conv2d x=2x3x13x17 k=135 kernel=3 pad=1 layout=nhwc dtype=f16 bias=1",
                         "conv2d x=1x8x9x9 k=26 kernel=3 groups=2 layout=nhwc dtype=u8 residual=1",
                         "conv2d x=1x4x9x9 k=60 kernel=3 layout=nhwc math=tf32 bias=1",
                         "conv2d x=1x4x9x9 k=22 kernel=3 layout=nhwc dtype=bf16 bias=1"},
                        2);
}

TEST_P(GpuPlans, TheTapsOfFewFiltersAreSpreadOverTheColumns) {
  check_some_plans_with(
      "spread=",
      {"conv2d x=2x191x8x7 k=3 kernel=3 dilation=2 pad=2 layout=nhwc dtype=f16 bias=1 act=relu",
       "conv2d x=3x40x11x13 k=2 kernel=5x3 stride=2 pad=1,0,2,1 residual=1 flip=1",
       "conv2d x=1x64x1x150 k=4 kernel=1x7 pad=0x3 groups=2 layout=nhwc dtype=bf16 w_layout=ohwi",
       "conv2d x=2x700x6x5 k=1 kernel=3x1 math=tf32 epilogue=acc*s operands=s:tensor"},
      8);
}

TEST_P(GpuPlans, PlanarLayersHaveLanesAlongThePixels) {
  check_some_plans_with("planar",
                        {"conv2d x=2x1x33x21 k=37 kernel=3 pad=1 bias=1 act=relu",
                         "conv2d x=3x15x12x9 k=9 kernel=7 stride=2 pad=3 groups=3 residual=1",
                         "conv2d x=1x200x9x9 k=6 kernel=1 dtype=f16 bias=1",
                         "conv2d x=2x5x1x300 k=5 kernel=1x9 dilation=2 groups=5 flip=1 "
                         "epilogue=acc*g+s operands=g:channel,s:tensor"},
                        3);
}

TEST_P(GpuPlans, SmallElementsInOddRunsAreMovedByWords) {
  check_some_plans_with(
      "by_words",
      {"transpose shape=143x13x72 perm=1,2,0 dtype=u8",
       "transpose shape=52x4x23x41 perm=2,1,0,3 dtype=u8",
       "transpose shape=1203x70 perm=1,0 dtype=u8", "transpose shape=93x1001 perm=1,0 dtype=u8",
       "transpose shape=333x517 perm=1,0 dtype=f16", "transpose shape=201x256 perm=1,0 dtype=u8",
       "transpose shape=256x201 perm=1,0 dtype=u8",
       "transpose shape=7x5x3x11x9 perm=4,2,0,3,1 dtype=u8 align=1",
       "transpose shape=64x64 perm=1,0 x_strides=-67x1 dtype=f16 align=2"},
      5);
  // Only the tiles' overlap leaves these runs of x unaligned.
  check_some_plans_with("by_words",
                        {"transpose shape=3x5x4096 perm=0,2,1 dtype=u8 y_strides=20481x5x1"}, 20);
}

TEST_P(GpuPlans, OddRunsAreStoredInWordsOfSixteenBytes) {
  check_some_plans_with(
      "word=16",
      {"transpose shape=1203x70 perm=1,0", "transpose shape=331x517 perm=1,0 align=4",
       "transpose shape=1203x200 perm=1,0 dtype=u8",
       "transpose shape=344x3x226 perm=2,1,0 dtype=u8 align=1",
       "transpose shape=333x517 perm=1,0 dtype=f16", "transpose shape=3x4x81x67x5 perm=0,3,1,4,2",
       "transpose shape=3x5x4097 perm=0,2,1 dtype=u8", "transpose shape=3x5x2051 perm=0,2,1"},
      8);
}

TEST_P(GpuPlans, OverlappingTilesOfATransposeStoreWholeSectors) {
  check_some_plans_with(
      "sectors",
      {"transpose shape=1203x70 perm=1,0", "transpose shape=1208x200 perm=1,0 dtype=u8",
       "transpose shape=1232x64 perm=1,0 dtype=u8",
       "transpose shape=402x96 perm=1,0 dtype=f16 align=4",
       "transpose shape=131x33 perm=1,0 dtype=f64",
       "transpose shape=37x35x6x7 perm=2,1,0,3 dtype=u8",
       "transpose shape=3x6x2050 perm=0,2,1 dtype=u8 y_strides=12304x6x1"},
      10);
}

TEST_P(GpuPlans, ABatchWithABroadcastOperandIsOneProduct) {
  check_some_plans_with("merged",
                        {"gemm m=5 n=72 k=64 batch=9 stride_b=0 prepack=b dtype=f16 bias=1",
                         "gemm m=75 n=1 k=333 batch=20 stride_a=0"},
                        5);
  check_some_plans_with(
      "stacked",
      {"gemm m=75 n=3 k=333 batch=20 stride_a=0 dtype=f16 bias=1 residual=1",
       "gemm m=64 n=8 k=64 batch=9 stride_a=0 tb=1 epilogue=acc*g operands=g:0x1x0"},
      5);
}

}  // namespace
}  // namespace shapejit::test
