// One stage's product with mma.sync, for sm_80 and later. The warps form a kWarpsM x kWarpsN grid.
#pragma once

#include "tile.cuh"

DEVICE void load_matrices(u32 (&fragment)[4], u32 from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
               : "r"(from));
}

#define MMA_16X8X16(type)                                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

DEVICE void mma(float* sums, const u32* a, const u32* b) {
  if constexpr (kBf16) {
    MMA_16X8X16("bf16");
  } else {
    MMA_16X8X16("f16");
  }
}

DEVICE void multiply_with_mma(Accumulators& sums, u32 stage) {
  const u32 warp = threadIdx.x / 32;
  const u32 lane = threadIdx.x % 32;
  const u32 a_row = warp % kWarpsM * 16 + lane % 16;
  const u32 b_row = warp / kWarpsM * kWarpColumns + lane / 16 * 8 + lane % 8;
#pragma unroll
  for (u32 piece = 0; piece < 8; piece += 2) {
    const u32 a_from = stage + swizzled(a_row, piece + lane / 16);
    const u32 b_from = stage + kBytesOfA + swizzled(b_row, piece + lane / 8 % 2);
    u32 a[kBands][4];
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      load_matrices(a[band], a_from + band * kWarpsM * 16 * kRowBytes);
    }
#pragma unroll
    for (int column = 0; column < kWarpColumns; column += 16) {
      u32 b[4];
      load_matrices(b, b_from + column * kRowBytes);
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        mma(&sums.values[band][column / 2], a[band], b);
        mma(&sums.values[band][column / 2 + 4], a[band], b + 2);
      }
    }
  }
}
