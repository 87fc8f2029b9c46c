// A locally connected layer, or the gradient of its input: at each position, a small product of its
// own filters with the batch. The weights pass through shared memory once for each tile of images.
//
// The gradient is a layer from dy to dx, with the roles of channels and filters swapped. A block's
// pixels are then a stride apart, so that they all have the same taps: every stride-th one, in
// reverse.
//
// The constants come from src/operations/local2d/cuda/planner.cpp.
#include "templates/cuda/local/local_finish.cuh"
#include "templates/cuda/local/local_multiply.cuh"

constexpr u32 kFilterBytes = kPaddedDepth * kFilterRowBytes;  // Of one position.
constexpr u32 kStageBytes = Inputs::kBytes + kPositions * kFilterBytes;

struct Block : Corner {
  DEVICE explicit Block(u32 number) : Corner(number) {
    if constexpr (kBackward) {
      top = Index(Count(h + kPadTop) / kStrideH) - (kTapsH - 1);
      left = Index(Count(w + kPadLeft) / kStrideW) - (kTapsW - 1);
      first_r = Index(Count(h + kPadTop) % kStrideH) + (kTapsH - 1) * kStrideH;
      first_s = Index(Count(w + kPadLeft) % kStrideW) + (kTapsW - 1) * kStrideW;
    } else {
      top = h * kStrideH - kPadTop;
      left = w * kStrideW - kPadLeft;
    }
  }

  // Where the stride does not divide the kernel, some pixels have one tap fewer.
  DEVICE bool lacks(Spot tap) const {
    if (tap.is_past_taps()) return true;
    return kBackward && ((kKernelH % kStrideH != 0 && tap.i == 0 && first_r >= kKernelH) ||
                         (kKernelW % kStrideW != 0 && tap.j == 0 && first_s >= kKernelW));
  }

  Index top, left;         // Of its first output's window.
  Index first_r, first_s;  // The gradient's first tap.
};

// A row of a position's chunk in shared memory, and where its first filter's weight is.
DEVICE Transfer row_of(const Operands& op, const Block& block, Spot chunk, u32 to, u32 position,
                       u32 depth) {
  const Spot spot = chunk + depth;
  const Index h = kBackward ? block.top + spot.i : block.h;
  const Index w = Index(position) + (kBackward ? block.left + spot.j : block.w);
  const bool valid =
      (A::kChannels % kChunkC == 0 || spot.c < A::kChannels) && !block.lacks(spot) &&
      (kBackward ? Count(h) < kOutH && Count(w) < kOutW : kOutW % kPositions == 0 || w < kOutW);
  const Index offset =
      kBackward ? weight_offset(block.group, h, w, block.filter, block.first_r - spot.i * kStrideH,
                                block.first_s - spot.j * kStrideW, spot.c)
      : kChunkTaps == kTapsH * kTapsW && !kFlip
          ? weight_offset(block.group, h, w, chunk.c, 0, depth, block.filter)
          : weight_offset(block.group, h, w, spot.c, spot.i, spot.j, block.filter);
  return {to + position * kFilterBytes + depth * kFilterRowBytes, op.b + offset, valid};
}

DEVICE Transfer filter_of(const Transfer& row, const Block& block, u32 filter) {
  const Index stride = kBackward ? kKernelH * kKernelW * kGroupOutputs : 1;
  return {row.to + filter * kElementBytes,
          static_cast<const Element*>(row.from) + Index(filter) * stride,
          row.valid && (Y::kChannels % kTileK == 0 || block.filter + Index(filter) < Y::kChannels)};
}

DEVICE void load_filters(const Operands& op, const Block& block, Spot chunk, u32 to) {
  constexpr u32 kRows = kPositions * kDepth;
  if constexpr (kBackward) {
    // Memory runs along what are now channels. A warp takes 8 of them for 4 filters at a time,
    // which fill sectors and meet in no bank.
    constexpr u32 kChannelLanes = kChunkC % 8 == 0 ? 8 : kChunkC;
#pragma unroll 1
    for (u32 first = 0; first < kRows * 4; first += kLoaders) {
      u32 unit = first + loader();
      if (kRows * 4 % kLoaders != 0 && unit >= kRows * 4) break;
      u32 c = take_digit(unit, kChannelLanes);
      const u32 first_filter = take_digit(unit, 4);
      c += take_digit(unit, kChunkC / kChannelLanes) * kChannelLanes;
      const u32 depth = c * kChunkTaps + take_digit(unit, kChunkTaps);
      const Transfer row = row_of(op, block, chunk, to, unit, depth);
#pragma unroll
      for (u32 filter = 0; filter < kTileK; filter += 4) {
        const Transfer weight = filter_of(row, block, first_filter + filter);
        copy_async<4>(weight.to, weight.from, weight.valid);
      }
    }
  } else {
    copy_to_shared<kAccess * kElementBytes, kRows * kTileK / kAccess, kLoaders>(
        loader(), [&](u32 unit) {
          const u32 filter = take_digit(unit, kTileK / kAccess) * kAccess;
          const u32 depth = take_digit(unit, kDepth);
          return filter_of(row_of(op, block, chunk, to, unit, depth), block, filter);
        });
  }
}

DEVICE void clear_padded_depth() {
  constexpr int kWords = (kPaddedDepth - kDepth) * kFilterRowBytes / 4;
#pragma unroll 1
  for (int first = 0; first < kWords; first += 32 * kWarpsD) {
    const int word = first + share_of_warp() * 32 + threadIdx.x % 32;
#pragma unroll
    for (u32 stage = 0; stage < kStages && word < kWords; ++stage) {
      in_shared<u32>(shared_memory() + stage * kStageBytes + Inputs::kBytes +
                     position_of_warp() * kFilterBytes + kDepth * kFilterRowBytes + word * 4) = 0;
    }
  }
}

extern "C" __global__ void __launch_bounds__(kLaunchedThreads, kBlocksPerSm)
    KERNEL(const __grid_constant__ Operands op AND_GIVEN) {
  __builtin_assume(threadIdx.x < kLaunchedThreads);
  const Block block(blockIdx.x);
  if (threadIdx.x < kThreads) clear_padded_depth();
  prefetch_and_follow(op);
  Sums sums;
  const bool has_sums = run_steps<kStageBytes>(
      [&](Index step, u32 stage) {
        const Spot chunk = Spot::of_chunk(step);
        load_filters(op, block, chunk, stage + Inputs::kBytes);
        Inputs::load(stage, op.a + block.group * A::kGroupStride, block.image,
                     {chunk.c, block.top + chunk.i, block.left + chunk.j}, kPixelStep);
      },
      [&](Index step, u32 stage) {
        const Spot chunk = Spot::of_chunk(step);
        sums.add(stage + Inputs::kBytes + position_of_warp() * kFilterBytes, [&](u32 depth) {
          const bool is_zero =
              (kPaddedDepth > kDepth && depth >= kDepth) || block.lacks(chunk + depth);
          return stage + (is_zero ? Inputs::kPixels : pixel_at(depth)) * kPixelBytes;
        });
      });
  if (has_sums) finish(op, block, sums);
}
