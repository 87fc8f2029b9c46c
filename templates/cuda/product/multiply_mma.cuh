// One stage's product with mma.sync, for sm_80 and later.
#pragma once

#include "templates/cuda/common/ptx_mma.cuh"
#include "templates/cuda/product/sums.cuh"

// Loads the fragments of 16 rows of A or columns of B. This lane points into the matrix that starts
// at row or column `first`, and at this 16-byte piece of the reduction.
template <bool kTransposed, bool kAsTheyAre>
DEVICE void load_fragments(u32 (&words)[4], u32 lines, u32 first, u32 piece) {
  const u32 line = threadIdx.x % 8;
  load_matrices<kTransposed>(
      words, lines + (kTransposed ? swizzled(first / 64 * 64 + piece * 8 + line, first % 64 * 2)
                                  : first * kLineBytes + swizzled(line, piece * 16)));
  if constexpr (!kAsTheyAre) {
#pragma unroll
    for (u32& word : words) word = mma_operand(word);
  }
}

template <int kQuarters, class Shape>
DEVICE void multiply_with_mma(TileSums<Shape>& sums, u32 lines_of_a, u32 lines_of_b) {
  constexpr int kWarpsM = Shape::kWarpsM, kBands = Shape::kBands,
                kWarpColumns = Shape::kWarpColumns;
  const u32 warp = threadIdx.x / 32;
  const u32 odd_matrix = threadIdx.x / 8 % 2;
  const u32 late_matrix = threadIdx.x / 16 % 2;
  const u32 row = warp % kWarpsM * 16 + odd_matrix * 8;
  const u32 first_column = warp / kWarpsM * kWarpColumns + late_matrix * 8;
#pragma unroll
  for (u32 piece = 0; piece < 2 * kQuarters; piece += 2) {
    u32 a[kBands][4];
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      load_fragments<Shape::kTransposedA, false>(a[band], lines_of_a, row + band * kWarpsM * 16,
                                                 piece + late_matrix);
    }
#pragma unroll
    for (int column = 0; column < kWarpColumns; column += 16) {
      u32 b[4];
      load_fragments<Shape::kTransposedB, Shape::kRoundedB>(b, lines_of_b, first_column + column,
                                                            piece + odd_matrix);
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        mma(&sums.values[band][column / 2], a[band], b);
        mma(&sums.values[band][column / 2 + 4], a[band], b + 2);
      }
    }
  }
}
