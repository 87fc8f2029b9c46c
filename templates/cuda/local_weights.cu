// The gradient of a locally connected layer's weights: at each position, the product of the window
// and dy, summed over the batch. A is x, and B is dy.
//
// A block has one chunk of its positions' weights, and takes the batch a tile of images at a time.
// A lane has 4 neighbouring filters at kRows depths, so a warp stores whole runs of the weights.
//
// The constants come from src/local2d/cuda/planner.cpp.
#include "local_stages.cuh"

using Gradients = Patch<B, kTileK, 1, kPositions>;

constexpr u32 kLanesK = kTileK / 4;
constexpr u32 kRowStep = 32 / kLanesK * kWarpsD;
constexpr int kRows = ceil_div(kDepth, kRowStep);
using Sums = float[kRows][4];

DEVICE u32 first_filter() {
  return threadIdx.x % kLanesK * 4;
}

DEVICE u32 depth_of(int row) {
  return row * kRowStep + share_of_warp() * (32 / kLanesK) + threadIdx.x % 32 / kLanesK;
}

DEVICE void multiply(Sums& sums, u32 stage) {
  constexpr int kAtOnce = smaller(kTileN, 4);
#pragma unroll 2
  for (u32 image = 0; image < kTileN; image += kAtOnce) {
    float dy[4][kAtOnce];
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const u32 pixel = (first_filter() + k) * kPositions + position_of_warp();
      read_floats<kAtOnce>(dy[k], stage + Inputs::kBytes + pixel * kPixelBytes + image * 4);
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      float x[kAtOnce];
      read_floats<kAtOnce>(
          x, stage + pixel_at(min(depth_of(row), kDepth - 1)) * kPixelBytes + image * 4);
#pragma unroll
      for (int i = 0; i < 4 * kAtOnce; ++i) sums[row][i % 4] += x[i / 4] * dy[i % 4][i / 4];
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    shapejit_local_weights(const __grid_constant__ Operands op) {
  __builtin_assume(threadIdx.x < kThreads);
  u32 group = blockIdx.x;
  const Index filter = take_digit(group, kFilterTiles) * kTileK;
  const Spot chunk = Spot::of_chunk(take_digit(group, kChunks));
  const Index first_w = take_digit(group, kColumnTiles) * kPositions;
  const Index h = take_digit(group, kOutH);
  follow_previous_grid();

  Sums sums = {};
  run_steps<Inputs::kBytes + Gradients::kBytes>(
      [&](Index step, u32 stage) {
        Inputs::load(
            stage, op.a + Index(group) * A::kGroupStride, step * kTileN,
            {chunk.c, h * kStrideH - kPadTop + chunk.i, first_w * kStrideW - kPadLeft + chunk.j});
        Gradients::load(stage + Inputs::kBytes, op.b + Index(group) * B::kGroupStride,
                        step * kTileN, {filter, h, first_w});
      },
      [&](Index /*step*/, u32 stage) { multiply(sums, stage); });

  const Index w = first_w + Index(position_of_warp());
#pragma unroll
  for (int i = 0; i < kRows * 4; i += kAccess) {
    const Spot spot = chunk + depth_of(i / 4);
    const Index k = filter + Index(first_filter()) + i % 4;
    if (w >= kOutW || depth_of(i / 4) >= kDepth || spot.c >= kGroupInputs || k >= kGroupOutputs)
      continue;
    Vector<kF32, kAccess>::of(&sums[i / 4][i % 4])
        .store(op.y + weight_offset(group, h, w, spot.c, spot.i, spot.j, k));
  }
}
