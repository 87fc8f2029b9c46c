// One stage's product in strict f32.
//
// It is fastest with B transposed: a thread's columns then come in registers of both banks, so that
// each FMA can read one value from each. B as rows loses that, and needs no transposing loads.
#pragma once

#include "templates/cuda/product/tile.cuh"

// Where a thread's operands are in a stage, at the start of the reduction.
struct FmaOperands {
  DEVICE explicit FmaOperands(u32 stage) {
    const Place first = place_of_chunk(threadIdx.x / 32, 0);
    const u32 b_lines = stage + kBytesOfA + first.column / 32 * 32 * kLineBytes;
    a = stage + swizzled(first.row, 0);
    b = b_lines + (kTransposedB ? first.column % 32 * 4 : swizzled(permuted(first.column % 32), 0));
  }

  // A swizzle is an exclusive or, so the rest of it can be applied to these addresses.
  DEVICE void load_row(u32 (&values)[4], int row, u32 piece) const {
    load_shared<4>(values, (a ^ piece * 16) + (row / 2 * kWarpsM * 16 + row % 2 * 8) * kLineBytes);
  }

  // Each load is of 4 columns if B is transposed, and else of 4 positions.
  DEVICE void load_chunk(u32 (&values)[4][kChunk], int across, u32 pair, int odd) const {
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      const int line = kTransposedB ? odd * 4 + i / 2 : permuted(i);
      const u32 from = kTransposedB ? (b + pair * 8 * kLineBytes) ^ (line ^ i % 2) * 16
                                    : b ^ (2 * pair + odd ^ line % 8) * 16;
      u32 loaded[4];
      load_shared<4>(loaded, from + (across * 32 + line) * kLineBytes);
#pragma unroll
      for (int j = 0; j < 4; ++j)
        (kTransposedB ? values[i / 2][i % 2 * 4 + j] : values[j][i]) = loaded[j];
    }
  }

  u32 a, b;
};

// Adds four positions of the reduction: one of a pair of 16-byte pieces of A's lines.
DEVICE void multiply_piece(Accumulators& sums, const FmaOperands& from, u32 pair, int odd) {
  constexpr int kRows = 2 * kBands;
  u32 a[kRows][4];
#pragma unroll
  for (int row = 0; row < kRows; ++row) from.load_row(a[row], row, 2 * pair + odd);
#pragma unroll
  for (int across = 0; across < kChunksPerRow; ++across) {
    u32 b[4][kChunk];
    from.load_chunk(b, across, pair, odd);
#pragma unroll
    for (int k = 0; k < 4; ++k) {
#pragma unroll
      for (int i = 0; i < kRows * kChunk; ++i) {
        sums.at(across * kRows + i / kChunk, i % kChunk) +=
            sum_of(a[i / kChunk][k]) * sum_of(b[k][i % kChunk]);
      }
    }
  }
}

template <int kQuarters>
DEVICE void multiply_with_fma(Accumulators& sums, u32 stage) {
  // About 512 FMAs to a loop, which the instruction cache holds.
  constexpr int kUnroll = smaller(4, ceil_div(8, kChunksPerThread));
  const FmaOperands from(stage);
#pragma unroll kUnroll
  for (u32 pair = 0; pair < kQuarters; ++pair) {
    multiply_piece(sums, from, pair, 0);
    multiply_piece(sums, from, pair, 1);
  }
}
