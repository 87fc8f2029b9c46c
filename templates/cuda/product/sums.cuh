// A thread's part of a tile's sums, as tensor cores lay them out.
//
// A product's Shape says how its warps share a tile. They form a grid of kWarpsM rows, and each has
// 16 rows in each of kBands bands, by kWarpColumns. kRun of a thread's sums are neighbours in a
// row. kTransposedA and kTransposedB are as in lines.cuh, and with kRoundedB an f32 B is tf32
// already.
#pragma once

#include "templates/cuda/common/elements.cuh"

// Sums leave in chunks of so many neighbouring columns. A thread's are numbered down its rows
// first.
constexpr int kChunk = 8;

template <class Shape>
struct TileSums {
  static constexpr int kBands = Shape::kBands;
  static constexpr int kRun = Shape::kRun;

  DEVICE Sum& at(int chunk, int i) {
    const int row = chunk % (2 * kBands);
    return values[row / 2][chunk / (2 * kBands) * 16 + i / 2 * 4 + row % 2 * 2 + i % 2];
  }

  DEVICE void read_run(int chunk, int run, Sum (&sums)[kRun]) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) sums[i] = at(chunk, run * kRun + i);
  }

  // The whole warp calls this together.
  DEVICE void read_chunk(int chunk, Sum (&sums)[kChunk]) {
#pragma unroll
    for (int i = 0; i < kChunk; ++i) sums[i] = at(chunk, i);
    if constexpr (kRun < kChunk) {
      // Four lanes transpose their four pairs of columns.
#pragma unroll
      for (int bit = 1; bit <= 2; ++bit) {
        const bool upper = threadIdx.x & bit;
#pragma unroll
        for (int i = 0; i < kChunk; ++i) {
          if (i & 2 * bit) continue;
          Sum& low = sums[i];
          Sum& high = sums[i + 2 * bit];
          const Sum received = __shfl_xor_sync(~0U, upper ? low : high, bit);
          low = upper ? received : low;
          high = upper ? high : received;
        }
      }
    }
  }

  // For each band, four values per 8-column product.
  Sum values[kBands][Shape::kWarpColumns / 2] = {};
};
