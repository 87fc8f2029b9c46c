// Attention's two products with mma.sync.
//
// An f32 is taken as the sum of two tf32 numbers, and three of their four products are added. That
// is as exact as f32 arithmetic, and several times as fast as FMAs from shared memory.
#pragma once

#include "templates/cuda/attention/softmax.cuh"
#include "templates/cuda/product/multiply_mma.cuh"

template <int kWords>
struct InTwoParts {
  DEVICE explicit InTwoParts(const u32* words) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      high[i] = round_to_tf32(words[i]);
      low[i] = round_to_tf32(bits_of(__uint_as_float(words[i]) - __uint_as_float(high[i])));
    }
  }

  u32 high[kWords], low[kWords];
};

// Tensor cores truncate where they add, so each short product is added on its own.
DEVICE void mma_in_parts(float* sums, const InTwoParts<4>& a, const InTwoParts<2>& b) {
  float product[4] = {};
  mma(product, a.low, b.high);
  mma(product, a.high, b.low);
  mma(product, a.high, b.high);
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] += product[i];
}

DEVICE u32 first_key_of_warp() {
  return threadIdx.x / 32 / kWarpsM * kWarpKeys;
}

DEVICE void score_floats(Scores& scores, u32 queries, u32 keys) {
  const u32 odd_matrix = threadIdx.x / 8 % 2;
  const u32 late_matrix = threadIdx.x / 16 % 2;
#pragma unroll
  for (u32 quarter = 0; quarter < kQuarters; ++quarter) {
    u32 words[4];
    load_fragments<false, true>(words, queries + quarter / 4 * kTileRows * kLineBytes,
                                threadIdx.x / 32 % kWarpsM * 16 + odd_matrix * 8,
                                quarter % 4 * 2 + late_matrix);
    const InTwoParts<4> a(words);
#pragma unroll
    for (int key = 0; key < kWarpKeys; key += 16) {
      load_fragments<false, true>(words, keys + quarter / 4 * kTileKeys * kLineBytes,
                                  first_key_of_warp() + key + late_matrix * 8,
                                  quarter % 4 * 2 + odd_matrix);
      mma_in_parts(&scores.values[0][key / 2], a, InTwoParts<2>(words));
      mma_in_parts(&scores.values[0][key / 2 + 4], a, InTwoParts<2>(words + 2));
    }
  }
}

// A thread has the weights of keys 2q and 2q + 1, and they stand for q and q + 4 of the product.
DEVICE void add_float_values(Outputs& outputs, const Scores& weights, u32 values) {
#pragma unroll
  for (int key = 0; key < kWarpKeys; key += 8) {
    const float* own = &weights.values[0][key / 2];
    const u32 words[] = {bits_of(own[0]), bits_of(own[2]), bits_of(own[1]), bits_of(own[3])};
    const InTwoParts<4> a(words);
#pragma unroll
    for (int column = 0; column < kWidth; column += 8) {
      u32 b[2];
#pragma unroll
      for (u32 i = 0; i < 2; ++i) {
        load_shared<1>(
            b + i, values + (column / 32 * kTileKeys + first_key_of_warp() + key) * kLineBytes +
                       swizzled(threadIdx.x % 4 * 2 + i, (column % 32 + threadIdx.x % 32 / 4) * 4));
      }
      mma_in_parts(&outputs.values[0][column / 2], a, InTwoParts<2>(b));
    }
  }
}

template <int kStep = 0>
DEVICE void score(Scores& scores, u32 queries, u32 keys) {
  if constexpr (kType == kF32) {
    score_floats(scores, queries, keys);
  } else if constexpr (4 * kStep < kQuarters) {
    multiply_with_mma<smaller(kQuarters - 4 * kStep, 4)>(
        scores, queries + kStep * kTileRows * kLineBytes, keys + kStep * kTileKeys * kLineBytes);
    score<kStep + 1>(scores, queries, keys);
  }
}

// The totals are of the weights as they are rounded, so that the result is a true mean of the
// values. Each thread of a row gets a quarter.
DEVICE void count_weights(Softmax& softmax, const Weights& weights) {
  constexpr float kQuarter[] = {0.25F, 0.25F};
  const u32 quarter = Vector<kType, 2>::of(kQuarter).words[0];
  const u32 quarters[] = {quarter, quarter};
  float sums[4] = {};
#pragma unroll
  for (const auto& words : weights.words) mma(sums, words, quarters);
  softmax.totals[0] += sums[0];
  softmax.totals[1] += sums[2];
}

DEVICE void add_values(Outputs& outputs, Softmax& softmax, const Scores& scores, u32 values) {
  if constexpr (kType == kF32) return add_float_values(outputs, scores, values);
  Weights weights;
  weights.set(scores);
  count_weights(softmax, weights);
#pragma unroll
  for (int key = 0; key < kWarpKeys; key += 16) {
#pragma unroll
    for (int column = 0; column < kWidth; column += 16) {
      u32 b[4];
      load_fragments<true, true>(
          b, values + (column / 64 * kTileKeys + first_key_of_warp() + key) * kLineBytes,
          column % 64 + threadIdx.x / 16 % 2 * 8, threadIdx.x / 8 % 2);
      mma(&outputs.values[0][column / 2], weights.words[key / 16], b);
      mma(&outputs.values[0][column / 2 + 4], weights.words[key / 16], b + 2);
    }
  }
}
