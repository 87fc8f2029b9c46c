// Passes 8 rows of a warp's sums through shared memory, so that its lanes then lie along the rows.
//
// Tensor cores leave each lane several neighbouring columns. If one store cannot take them all,
// each store writes a little of many sectors. After the exchange it writes whole ones.
#pragma once

#include "templates/cuda/common/elements.cuh"

// In each pass a lane gets kWidth neighbouring columns of one row.
template <int kColumns, int kWidth>
class Exchange {
 public:
  static constexpr int kLanesPerRow = smaller(32, kColumns / kWidth);
  static constexpr int kPassesDown = 8 * kLanesPerRow / 32;
  static constexpr int kPasses = 8 * kColumns / (32 * kWidth);

  // The warps' rooms follow each other from `offset` on.
  DEVICE explicit Exchange(u32 offset)
      : room_(shared_memory() + offset + threadIdx.x / 32 * u32(layout::exchange_bytes(kColumns))) {
  }

  // A lane's column changes every kPassesDown passes.
  static DEVICE u32 row(int pass) {
    return pass % kPassesDown * (32 / kLanesPerRow) + threadIdx.x % 32 / kLanesPerRow;
  }
  static DEVICE u32 column(int pass) {
    return (pass / kPassesDown * kLanesPerRow + threadIdx.x % kLanesPerRow) * kWidth;
  }

  // A __syncwarp() must separate these two, either way round.
  template <int kCount>
  DEVICE void put(u32 row, u32 column, const Sum (&sums)[kCount]) const {
    constexpr int kWords = smaller(kCount, 4);
#pragma unroll
    for (int i = 0; i < kCount; i += kWords)
      store_shared(place(row, column + i), Vector<kSumType, kWords>::of(sums + i).words);
  }

  DEVICE void take(int pass, Sum (&sums)[kWidth]) const {
    u32 words[kWidth];
    load_shared<kWidth>(words, place(row(pass), column(pass)));
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sums[i] = sum_of(words[i]);
  }

 private:
  DEVICE u32 place(u32 row, u32 column) const {
    return room_ + (row * (kColumns + 4) + column) * 4;
  }

  u32 room_;
};
