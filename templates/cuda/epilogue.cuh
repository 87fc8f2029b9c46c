// y = act(sum + bias + residual), in f32, for one chunk of 8 columns at a time.
#pragma once

#include "tile.cuh"

// In the order of shapejit::Activation.
enum Activation { kNone, kRelu, kRelu6, kSigmoid, kHswish, kSilu, kGelu };

// Unlike fmaxf and fminf, these keep a NaN.
DEVICE float at_least(float value, float bound) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(bound));
  return value;
}

DEVICE float at_most(float value, float bound) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(bound));
  return value;
}

DEVICE float sigmoid(float v) {
  return __fdividef(1, 1 + __expf(-v));
}

DEVICE float activate(float v) {
  if constexpr (kActivation == kRelu) return at_least(v, 0);
  if constexpr (kActivation == kRelu6) return at_most(at_least(v, 0), 6);
  if constexpr (kActivation == kSigmoid) return sigmoid(v);
  if constexpr (kActivation == kHswish) return v * __saturatef(v * (1.f / 6) + 0.5f);
  if constexpr (kActivation == kSilu) return v * sigmoid(v);
  if constexpr (kActivation == kGelu) return 0.5f * v * (1 + erff(v * 0.70710678f));
  return v;
}

// Puts the tile's bias in shared memory, where the main loop's first barrier publishes it.
DEVICE void stage_bias(u32 shared, const Half* bias, Index first_column) {
  if constexpr (kBias) {
    // Not a loop that counts up from threadIdx.x: ptxas 13.0 has been seen to take that counter for
    // the thread's index in the code that follows.
#pragma unroll
    for (int first = 0; first < kTileN; first += kThreads) {
      const int column = first + threadIdx.x;
      if (column >= kTileN) break;
      const bool inside = kColumns % kTileN == 0 || first_column + column < kColumns;
      store_shared(shared + kBiasOffset + column * sizeof(float),
                   inside ? to_float(bias[first_column + column]) : 0.f);
    }
  }
}

// `y` and `residual` point to the chunk, of which `columns_left` or more columns exist.
DEVICE void store_chunk(float (&sums)[kChunk], u32 staged_bias, const Half* residual, Half* y,
                        Index columns_left) {
  if constexpr (kBias) {
    float bias[kChunk];
    load_shared(bias, staged_bias);
    load_shared(bias + 4, staged_bias + 16);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) sums[i] += bias[i];
  }

  if constexpr (kWholeChunks) {
    u32 pairs[4] = {};
    if constexpr (kResidual) {
      const uint4 loaded = *reinterpret_cast<const uint4*>(residual);
      pairs[0] = loaded.x, pairs[1] = loaded.y, pairs[2] = loaded.z, pairs[3] = loaded.w;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kResidual) {
        sums[2 * i] += to_float(static_cast<Half>(pairs[i]));
        sums[2 * i + 1] += to_float(static_cast<Half>(pairs[i] >> 16));
      }
      pairs[i] = to_half_pair(activate(sums[2 * i]), activate(sums[2 * i + 1]));
    }
    *reinterpret_cast<uint4*>(y) = {pairs[0], pairs[1], pairs[2], pairs[3]};
  } else {
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (i >= columns_left) break;
      if constexpr (kResidual) sums[i] += to_float(residual[i]);
      y[i] = static_cast<Half>(to_half_pair(activate(sums[i]), 0));
    }
  }
}
