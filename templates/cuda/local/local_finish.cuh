// Takes the sums of a locally connected layer, kTileK filters by kTileN images to a warp, to y.
#pragma once

#include "templates/cuda/epilogue/epilogue.cuh"
#include "templates/cuda/local/local_block.cuh"

DEVICE Index output_step() {
  return kBackward ? kStrideW : 1;
}

// A block's first output.
struct Corner {
  DEVICE explicit Corner(u32 number) {
    filter = take_digit(number, kFilterTiles) * kTileK;
    image = take_digit(number, kImageTiles) * kTileN;
    w = take_digit(number, kPhases);
    w += take_digit(number, kColumnTiles) * kPositions * output_step();
    h = take_digit(number, Y::kHeight);
    group = number;
  }

  Index group, filter, image, h, w;
};

// The sums meet in shared memory, where the warps' shares are added in order, and leave with the
// positions as neighbours. The odd pitches spread both sides over the banks.
template <class Sums>
DEVICE void finish(const Operands& op, const Corner& corner, Sums& sums) {
  constexpr u32 kPerFilter = kTileN | 1;
  constexpr u32 kPerWarp = kTileK * kPerFilter | 1;
  static_assert(kPerWarp * 4 * kPositions * kWarpsD <= kSharedBytes);
  const auto sum_at = [](u32 warp, u32 filter, u32 image) -> float& {
    return in_shared<float>(shared_memory() + (warp * kPerWarp + filter * kPerFilter + image) * 4);
  };
  sync_first_threads<kThreads>();
  sums.for_each(
      [&](u32 filter, u32 image, float sum) { sum_at(threadIdx.x / 32, filter, image) = sum; });
  sync_first_threads<kThreads>();

  const Quantizer unused(op.quantization);
  constexpr u32 kOutputs = kPositions * kTileK * kTileN;
#pragma unroll 4
  for (u32 first = 0; first < kOutputs; first += kThreads) {
    u32 image = first + threadIdx.x;
    const u32 position = take_digit(image, kPositions);
    const u32 filter = take_digit(image, kTileK);
    const Index n = corner.image + Index(image);
    const Index k = corner.filter + Index(filter);
    const Index w = corner.w + Index(position) * output_step();
    if (image >= kTileN || n >= kImages || k >= Y::kChannels || w >= Y::kWidth) continue;
    const Index channel = corner.group * Y::kChannels + k;
    const Channel constants = FetchedChannel(op, channel).arrived(op);
    const Outputs<1> output(op, OutputRow::at(n, corner.h, w), channel, 1);
    float sum = 0;
#pragma unroll
    for (u32 share = 0; share < kWarpsD; ++share)
      sum += sum_at(share * kPositions + position, filter, image);
    output.store(op, unused, &sum, &constants);
  }
}
