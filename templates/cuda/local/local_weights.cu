// The gradient of a locally connected layer's weights: at each position, the product of the window
// and dy, summed over the batch. A is x, and B is dy.
//
// A block has one chunk of its positions' weights, and takes the batch a tile of images at a time.
// A lane has 4 neighbouring filters at kRows depths, so a warp stores whole runs of the weights.
//
// The constants come from src/operations/local2d/cuda/planner.cpp.
#include "templates/cuda/common/ptx_mma.cuh"
#include "templates/cuda/local/local_stages.cuh"

using Gradients = Patch<B, kTileK, 1, kPositions>;

constexpr u32 kLanesK = kTileK / 4;
constexpr u32 kRowStep = 32 / kLanesK * kWarpsD;
constexpr int kRows = kPaddedDepth / kRowStep;

DEVICE u32 first_filter() {
  return threadIdx.x % kLanesK * 4;
}

DEVICE u32 depth_of(int row) {
  return row * kRowStep + share_of_warp() * (32 / kLanesK) + threadIdx.x % 32 / kLanesK;
}

DEVICE u32 inputs_at(u32 stage, int row) {
  return stage + pixel_at(min(depth_of(row), kDepth - 1)) * kPixelBytes;
}

DEVICE u32 gradients_at(u32 stage, u32 filter) {
  return stage + Inputs::kBytes + (filter * kPositions + position_of_warp()) * kPixelBytes;
}

// As in multiply_mma64.cuh, for 16 filters. Two of a lane's depths are the rows of a product, and
// two products have its filters as their columns.
DEVICE void multiply(double (&sums)[kRows][4], u32 stage) {
  const u32 column = threadIdx.x % 32 / 4;
#pragma unroll 2
  for (u32 first = 0; first < kTileN; first += 8) {
    const u32 images = (first + threadIdx.x % 4 * 2) * 4;
    float dy[2][2];
#pragma unroll
    for (int j = 0; j < 2; ++j)
      read_floats<2>(dy[j], gradients_at(stage, column / 2 * 4 + j * 2 + column % 2) + images);
#pragma unroll
    for (int row = 0; row + 1 < kRows; row += 2) {
      float upper[2], lower[2];
      read_floats<2>(upper, inputs_at(stage, row) + images);
      read_floats<2>(lower, inputs_at(stage, row + 1) + images);
#pragma unroll
      for (int k = 0; k < 4; k += 2) {
        double four[] = {sums[row][k], sums[row][k + 1], sums[row + 1][k], sums[row + 1][k + 1]};
        mma_f64(four, {upper[0], lower[0], upper[1], lower[1]}, {dy[k / 2][0], dy[k / 2][1]});
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[row + i / 2][k + i % 2] = four[i];
      }
    }
  }
}

DEVICE void multiply(float (&sums)[kRows][4], u32 stage) {
  constexpr int kAtOnce = smaller(kTileN, 4);
#pragma unroll 2
  for (u32 image = 0; image < kTileN; image += kAtOnce) {
    float dy[4][kAtOnce];
#pragma unroll
    for (int k = 0; k < 4; ++k)
      read_floats<kAtOnce>(dy[k], gradients_at(stage, first_filter() + k) + image * 4);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      float x[kAtOnce];
      read_floats<kAtOnce>(x, inputs_at(stage, row) + image * 4);
#pragma unroll
      for (int i = 0; i < 4 * kAtOnce; ++i) sums[row][i % 4] += x[i / 4] * dy[i % 4][i / 4];
    }
  }
}

extern "C" __global__ void __launch_bounds__(kLaunchedThreads, kBlocksPerSm)
    KERNEL(const __grid_constant__ Operands op AND_GIVEN) {
  __builtin_assume(threadIdx.x < kLaunchedThreads);
  u32 group = blockIdx.x;
  const Index filter = take_digit(group, kFilterTiles) * kTileK;
  const Spot chunk = Spot::of_chunk(take_digit(group, kChunks));
  const Index first_w = take_digit(group, kColumnTiles) * kPositions;
  const Index h = take_digit(group, kOutH);
  prefetch_and_follow(op);

  Either<kTensorCores, double, float> sums[kRows][4] = {};
  LayerChains<decltype(sums), kTileN> chains;
  const bool has_sums = run_steps<Inputs::kBytes + Gradients::kBytes>(
      [&](Index step, u32 stage) {
        Inputs::load(
            stage, op.a + Index(group) * A::kGroupStride, step * kTileN,
            {chunk.c, h * kStrideH - kPadTop + chunk.i, first_w * kStrideW - kPadLeft + chunk.j},
            kPixelStep);
        Gradients::load(stage + Inputs::kBytes, op.b + Index(group) * B::kGroupStride,
                        step * kTileN, {filter, h, first_w});
      },
      [&](Index /*step*/, u32 stage) {
        chains.make_room(sums, kTileN);
        multiply(sums, stage);
      });
  if (!has_sums) return;
  chains.collect(sums);

  const Index w = first_w + Index(position_of_warp());
#pragma unroll
  for (int i = 0; i < kRows * 4; i += kAccess) {
    const Spot spot = chunk + depth_of(i / 4);
    const Index k = filter + Index(first_filter()) + i % 4;
    if (w >= kOutW || depth_of(i / 4) >= kDepth || spot.is_past_taps() || spot.c >= kGroupInputs ||
        k >= kGroupOutputs)
      continue;
    float values[kAccess];
#pragma unroll
    for (int j = 0; j < kAccess; ++j) values[j] = sums[i / 4][i % 4 + j];
    Vector<kF32, kAccess>::of(values).store(op.y +
                                            weight_offset(group, h, w, spot.c, spot.i, spot.j, k));
  }
}
