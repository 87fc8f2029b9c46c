// One stage's product of f32 operands on the f64 tensor cores of sm_90.
//
// They have the peak rate of the f32 pipes, and come far closer to it: one instruction does the
// work of 32 FMAs, which leaves the schedulers free for loads. Each product is exact, and sums are
// rounded to f32 once, at the end.
#pragma once

#include "templates/cuda/product/multiply_mma.cuh"
#include "templates/cuda/product/tile.cuh"

class WideAccumulators {
 public:
  template <int kQuarters>
  DEVICE void multiply(u32 stage) {
#pragma unroll
    for (u32 piece = 0; piece < 2 * kQuarters; piece += 2) {
      double a[kBands][4];
#pragma unroll
      for (int band = 0; band < kBands; ++band) load_rows(a[band], stage, band, piece);
#pragma unroll
      for (int column = 0; column < kWarpColumns; column += 32) {
        double b[4][2];
        load_columns(b, stage + kBytesOfA, threadIdx.x / 32 / kWarpsM * kWarpColumns + column,
                     piece);
#pragma unroll
        for (int i = 0; i < 4 * kBands; ++i)
          mma_f64(&values_[i / 4][column / 2 + i % 4 * 4], a[i / 4], b[i % 4]);
      }
    }
  }

  DEVICE void round_to(Accumulators& sums) const {
#pragma unroll
    for (int chunk = 0; chunk < kChunksPerThread; ++chunk) {
      const int row = chunk % (2 * kBands);
      const double* own = &values_[row / 2][chunk / (2 * kBands) * 16 + row % 2 * 2];
#pragma unroll
      for (int i = 0; i < kChunk; ++i)
        sums.at(chunk, i) = kTransposedB ? own[i % 4 * 4 + i / 4] : own[i / 2 * 4 + i % 2];
    }
  }

 private:
  // ldmatrix transposes only halves, so a transposed operand takes plain loads.
  static DEVICE u32 transposed_place(u32 index, u32 piece) {
    return swizzled(index / 32 * 32 + piece * 4 + threadIdx.x % 4, index % 32 * 4);
  }

  static DEVICE void load_rows(double (&a)[4], u32 lines, int band, u32 piece) {
    const u32 first = (band * kWarpsM + threadIdx.x / 32 % kWarpsM) * 16;
    const u32 lane = threadIdx.x % 32;
    u32 words[4];
    if constexpr (kTransposedA) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        load_shared<1>(words + i,
                       lines + transposed_place(first + i % 2 * 8 + lane / 4, piece + i / 2));
    } else {
      load_fragments<false, true>(words, lines, first + lane / 8 % 2 * 8, piece + lane / 16);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) a[i] = __uint_as_float(words[i]);
  }

  // Of a transposed B, product j takes columns j, 4 + j, 8 + j and so on: a lane's are neighbours.
  static DEVICE void load_columns(double (&b)[4][2], u32 lines, u32 first, u32 piece) {
    const u32 lane = threadIdx.x % 32;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      u32 words[4];
      if constexpr (kTransposedB) {
        load_shared<4>(words, lines + transposed_place(first + lane / 4 * 4, piece + half));
      } else {
        load_fragments<false, true>(words, lines, first + lane / 8 * 8, piece + half);
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) b[j][half] = __uint_as_float(words[j]);
    }
  }

  double values_[kBands][kWarpColumns / 2] = {};
};
