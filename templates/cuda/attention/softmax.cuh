// Softmax over keys that come a tile at a time. Weights are relative to the largest score so far,
// and whatever was summed before decays when that grows.
#pragma once

#include "templates/cuda/attention/tile.cuh"

// A score's exponential is 2 to the power of this times the score. A positive scale with no
// additive mask is a part of it, which saves a multiplication.
constexpr bool kScalesFirst = kIsAdditive || !(kScale > 1e-30F);
constexpr float kToPower = kScalesFirst ? kLog2E : kScale * kLog2E;

DEVICE float decay_between(float old_largest, float largest) {
  return approximate_exp2((old_largest - largest) * kToPower);
}

// A row with no key gives zeros.
DEVICE float inverse_of(float total) {
  return total == 0 ? 0 : approximate_reciprocal(total);
}

DEVICE Index key_of(Index first_key, int sum) {
  return first_key + sum / 4 * 8 + threadIdx.x % 4 * 2 + sum % 2;
}

// A thread's elements of the mask. It is made before the scores, which hide the wait.
class TileMask {
 public:
  DEVICE TileMask(const Arguments& op, const OwnRows& rows, Index first_key) {
    if constexpr (!kHasMask) return;
    const auto* mask = static_cast<const Bits<kMaskType>*>(op.views[Mask::kIndex]);
#pragma unroll
    for (int i = 0; i < kWarpKeys / 2; i += Mask::kAccess) {
      const Index key = min(key_of(first_key, i), kKeys - Mask::kAccess);
      pieces_[i / Mask::kAccess].load(mask + rows[row_of(i)].offset<Mask>() + key * kMaskKeyStride);
    }
  }

  DEVICE float masked(float score, int i) const {
    const float element = kHasMask ? pieces_[i / Mask::kAccess][i % Mask::kAccess] : 1;
    if constexpr (kIsAdditive) return fmaf(score, kScale, element);
    return element == 0 ? -infinity() : kScalesFirst ? score * kScale : score;
  }

 private:
  static constexpr int kMaskType = kIsAdditive ? kType : kU8;

  Vector<kMaskType, Mask::kAccess> pieces_[kWarpKeys / 2 / Mask::kAccess];
};

struct Softmax {
  // Turns a warp's scores into weights. Without kCounts, its caller adds them to the totals.
  template <bool kCounts = true>
  DEVICE void weigh(Scores& scores, const TileMask& mask, const OwnRows& rows, Index first_key) {
    auto& values = scores.values[0];
#pragma unroll
    for (int i = 0; i < kWarpKeys / 2; ++i) values[i] = mask.masked(values[i], i);
    if (first_key + kWarpKeys - 1 > last_key_of(rows[0])) {
#pragma unroll
      for (int i = 0; i < kWarpKeys / 2; ++i)
        values[i] = key_of(first_key, i) > last_key_of(rows[row_of(i)]) ? -infinity() : values[i];
    }
    float pivots[2] = {largest[0], largest[1]};
#pragma unroll
    for (int i = 0; i < kWarpKeys / 2; ++i) pivots[row_of(i)] = fmaxf(pivots[row_of(i)], values[i]);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
#pragma unroll
      for (int apart = 1; apart <= 2; ++apart)
        pivots[row] = fmaxf(pivots[row], __shfl_xor_sync(~0U, pivots[row], apart));
      raise(row, pivots[row]);
    }
    // A huge pivot's product would be too rough, or overflow.
    if (fmaxf(fabsf(pivots[0]), fabsf(pivots[1])) * kToPower > 1024) {
#pragma unroll
      for (int i = 0; i < kWarpKeys / 2; ++i) values[i] -= pivots[row_of(i)];
      pivots[0] = pivots[1] = 0;
    }
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < kWarpKeys / 2; ++i) {
      values[i] = approximate_exp2(fmaf(values[i], kToPower, pivots[row_of(i)] * -kToPower));
      sums[row_of(i)] += values[i];
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) totals[row] += kCounts ? sums[row] : 0;
  }

  // The outputs must then be given to let_decay().
  DEVICE void raise(int row, float grown) {
    decays[row] = decay_between(largest[row], grown);
    largest[row] = grown;
    totals[row] *= decays[row];
  }

  DEVICE void let_decay(Outputs& outputs) const {
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) outputs.values[0][i] *= decays[row_of(i)];
  }

  DEVICE void store(const Arguments& op, const Tile& tile, const OwnRows& rows, Outputs& outputs) {
#pragma unroll
    for (int i = 0; i < 4; ++i) totals[i % 2] += __shfl_xor_sync(~0U, totals[i % 2], 1 + i / 2);
#pragma unroll
    for (int chunk = 0; chunk < kColumns / 16; ++chunk) {
      const int row = chunk % 2;
      const int column = chunk / 2 * 32 + threadIdx.x % 4 * kChunk;
      float values[kChunk];
      outputs.read_chunk(chunk, values);
      if constexpr (kSlices == 1) {
#pragma unroll
        for (int i = 0; i < kChunk; ++i) values[i] *= inverse_of(totals[row]);
        store_y<kChunk>(op, rows[row], column, values);
      } else if (rows[row].exists) {
        PartialRow& partial = PartialRow::of(op, rows[row])[tile.slice];
#pragma unroll
        for (int i = 0; i < kChunk; i += 4)
          Vector<kF32, 4>::of(values + i).store(partial.sums + column + i);
        if (column == 0) partial.largest = largest[row], partial.total = totals[row];
      }
    }
  }

  static DEVICE Index last_key_of(const Row& row) {
    return kIsCausal ? min(row.query, kKeys - 1) : kKeys - 1;
  }

  float largest[2] = {kLowest, kLowest};
  float totals[2] = {};  // The four threads of a row each have a part, until store().
  float decays[2];
};

// The weights as halves, in the order that tensor cores take their first factor.
struct Weights {
  DEVICE void set(const Scores& scores) {
#pragma unroll
    for (int i = 0; i < kWarpKeys / 4; ++i)
      words[i / 4][i % 4] = Vector<kType, 2>::of(scores.values[0] + 2 * i).words[0];
  }

  u32 words[kWarpKeys / 16][4];
};
