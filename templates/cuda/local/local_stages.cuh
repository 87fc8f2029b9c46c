// The stages of local_product.cu and local_weights.cu.
//
// A block goes through a position's filters in chunks of kChunkC channels by kChunkH x kChunkW
// taps, and keeps the pixels under a chunk in shared memory as a patch, which the positions share.
// A patch has kTileN images side by side, so that the same offset serves a whole vector of them.
#pragma once

#include "templates/cuda/local/local_block.cuh"

// With kLoaderWarps, those load and the others only multiply. Else all the threads do both in turn.
constexpr int kLaunchedThreads = kThreads + 32 * kLoaderWarps;
constexpr int kLoaders = kLoaderWarps > 0 ? 32 * kLoaderWarps : kThreads;
constexpr u32 kChunkTaps = kChunkH * kChunkW;
constexpr u32 kDepth = kChunkC * kChunkTaps;
constexpr u32 kPatchW = (kPositions - 1) * kPatchStep + kChunkW;

DEVICE u32 loader() {
  return threadIdx.x - (kLaunchedThreads - kLoaders);
}

// A channel and a tap: the first of a chunk, or one within it.
struct Spot {
  static DEVICE Spot of_chunk(Count chunk) {
    const Index j = take_digit(chunk, (kTapsW - 1) / kChunkW + 1) * kChunkW;
    const Index i = take_digit(chunk, (kTapsH - 1) / kChunkH + 1) * kChunkH;
    return {Index(chunk) * kChunkC, i, j};
  }

  DEVICE Spot operator+(u32 depth) const {
    return {c + Index(depth / kChunkTaps), i + Index(depth / kChunkW % kChunkH),
            j + Index(depth % kChunkW)};
  }

  // The last chunk of an axis may run past the taps.
  DEVICE bool is_past_taps() const {
    return (kTapsH % kChunkH != 0 && i >= kTapsH) || (kTapsW % kChunkW != 0 && j >= kTapsW);
  }

  Index c, i, j;
};

// `flip` reverses the taps.
DEVICE Index weight_offset(Index group, Index h, Index w, Index c, Index r, Index s, Index k) {
  const Index taps = kKernelH * kKernelW;
  const Index tap = r * kKernelW + s;
  return first_weight(group, h, w) + (c * taps + (kFlip ? taps - 1 - tap : tap)) * kGroupOutputs +
         k;
}

// kC x kH x kW pixels of a view, and then one pixel of zeros.
template <class View, u32 kC, u32 kH, u32 kW>
struct Patch {
  static constexpr u32 kPixels = kC * kH * kW;
  static constexpr u32 kBytes = ceil_div((kPixels + 1) * kPixelBytes, 16) * 16;

  // A warp copies 8 pixels of 4 images at a time, which meet in no bank.
  static DEVICE void load(u32 to, const Element* images, Index first_image, Spot corner,
                          Index pixel_step = 1) {
    constexpr u32 kImageLanes = smaller(kTileN, 4);
    constexpr u32 kEach = kTileN / kImageLanes;
    constexpr u32 kUnits = ceil_div(kPixels + 1, 8) * 8 * kImageLanes;
    constexpr int kUnroll = kElementBytes < 4 ? ceil_div(8, kEach) : 1;
#pragma unroll kUnroll
    for (u32 first = 0; first < kUnits; first += kLoaders) {
      const u32 unit = first + loader();
      const u32 pixel = unit / (8 * kImageLanes) * 8 + unit % 8;
      if (pixel > kPixels) continue;
      const u32 image = unit / 8 % kImageLanes;
      const Index c = corner.c + Index(pixel / (kH * kW));
      const Index h = corner.i + Index(pixel / kW % kH);
      const Index w = corner.j + Index(pixel % kW) * pixel_step;
      const bool inside = pixel < kPixels && c < View::kChannels && Count(h) < View::kHeight &&
                          Count(w) < View::kWidth;
      const Element* from = images + ((first_image + Index(image)) * View::kStrideN +
                                      c * View::kStrideC + h * View::kStrideH + w * View::kStrideW);
      const u32 place = to + pixel * kPixelBytes + image * kElementBytes;
      Element held[kEach];
#pragma unroll
      for (Index i = 0; i < Index(kEach); ++i) {
        const Index later = i * kImageLanes;
        const bool valid =
            inside && (kImages % kTileN == 0 || first_image + Index(image) + later < kImages);
        if constexpr (kElementBytes == 4) {
          copy_async<4>(place + later * 4, from + later * View::kStrideN, valid);
        } else {
          held[i] = valid ? from[later * View::kStrideN] : 0;
        }
      }
#pragma unroll
      for (u32 i = 0; i < kEach && kElementBytes < 4; ++i)
        in_shared<Element>(place + i * kImageLanes * kElementBytes) = held[i];
    }
  }
};

using Inputs = Patch<A, kChunkC, kChunkH, kPatchW>;

// The pixel of Inputs that this warp's position multiplies at a depth of the chunk.
DEVICE u32 pixel_at(u32 depth) {
  return position_of_warp() * kPatchStep + depth + depth / kChunkW * (kPatchW - kChunkW);
}

template <int kCount>
DEVICE void read_floats(float* values, u32 from) {
  constexpr int kAtOnce = smaller(kCount, 16 / kElementBytes);
#pragma unroll
  for (int first = 0; first < kCount; first += kAtOnce) {
    const auto bytes =
        Bytes<kAtOnce * kElementBytes>::at(&in_shared<u8>(from + first * kElementBytes));
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      values[first + i] =
          value_of<kType>(bytes.words[i * kElementBytes / 4] >> i * kElementBytes % 4 * 8);
  }
}

// Loads run ahead of the products through a ring of stages, with one barrier to a step. Returns
// false to a warp that only loads.
template <u32 kStageBytes, class Load, class Multiply>
DEVICE bool run_steps(const Load& load, const Multiply& multiply) {
  constexpr int kLookahead = kStages >= known_or(kSteps, kMany) ? kStages : kStages - 1;
  static_assert(kLookahead >= 1 && kStages * kStageBytes <= kSharedBytes);
  const auto stage = [](Count step) { return shared_memory() + u32(step % kStages) * kStageBytes; };
  const auto run = [&](bool loads, bool multiplies) {
#pragma unroll 1
    for (Index step = loads ? -kLookahead : 0; step < kSteps; ++step) {
      if (step >= 0) {
        if (loads) wait_for_copies<kLookahead - 1>();
        if constexpr (kLoaderWarps > 0) sync_all_threads();
        if constexpr (kLoaderWarps == 0) __syncthreads();
      }
      const Index ahead = kLookahead == kStages ? step + kLookahead : unbounded(step + kLookahead);
      if (loads && step + kLookahead < kSteps) load(ahead, stage(ahead));
      if (loads) commit_copies();
      if (multiplies && step >= 0) multiply(step, stage(step));
    }
    let_next_grid_start();
    return multiplies;
  };
  if constexpr (kLoaderWarps == 0) return run(true, true);
  return threadIdx.x >= kThreads ? run(true, false) : run(false, true);
}
