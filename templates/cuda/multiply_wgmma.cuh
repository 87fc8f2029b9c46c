// One stage's product with wgmma, for sm_90a. Each warpgroup (four warps) takes 64 rows of each
// band and all the columns. The product runs in the background until wait_for_wgmma.
#pragma once

#include "tile.cuh"

// An asm statement must name each accumulator register.
// clang-format off
#define REGISTERS_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define REGISTERS_32 REGISTERS_16 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define REGISTERS_64 REGISTERS_32 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define REGISTERS_128 REGISTERS_64 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95" \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 32)
#define SUMS_128(i) SUMS_64(i), SUMS_64(i + 64)

#define WGMMA_OF_TYPE(type, columns, count, descriptors)                                   \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type       \
               " {" REGISTERS_##count "}, " descriptors ", 1, 1, 1, 0, 0;"                 \
               : SUMS_##count(0) : "l"(a), "l"(b))
#define WGMMA(columns, count, descriptors)                                                 \
  if constexpr (2 * kCount == columns) {                                                   \
    if constexpr (kBf16) WGMMA_OF_TYPE("bf16", columns, count, descriptors);               \
    else WGMMA_OF_TYPE("f16", columns, count, descriptors);                                \
  }

template <int kCount>
DEVICE void wgmma(float (&sums)[kCount], u64 a, u64 b) {
  WGMMA(32, 16, "%16, %17")
  WGMMA(64, 32, "%32, %33")
  WGMMA(128, 64, "%64, %65")
  WGMMA(256, 128, "%128, %129")
}  // clang-format on

// The matrix descriptor of swizzled rows: their address, and 1024 bytes from one 8 rows to the
// next.
DEVICE u64 describe_rows(u32 address) {
  constexpr u64 kSwizzle128 = u64{1} << 62;
  constexpr u64 kRowGroupStride = u64{8 * kRowBytes / 16} << 32;
  constexpr u64 kLeadingStride = u64{1} << 16;  // Unused with this swizzle.
  return kSwizzle128 | kRowGroupStride | kLeadingStride | ((address & 0x3FFFF) / 16);
}

// Keeps the compiler from moving uses of the accumulators across this point.
DEVICE void pin(Accumulators& sums) {
#pragma unroll
  for (auto& band : sums.values) {
#pragma unroll
    for (float& value : band) asm volatile("" : "+f"(value)::"memory");
  }
}

DEVICE void multiply_with_wgmma(Accumulators& sums, u32 stage) {
  // The shuffle tells the compiler that the value is the same across the warp.
  const u32 warpgroup = __shfl_sync(~0u, threadIdx.x / 128, 0);
  const u64 a = describe_rows(stage + warpgroup * 64 * kRowBytes);
  const u64 b = describe_rows(stage + kBytesOfA);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int piece = 0; piece < 8; piece += 2) {
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      wgmma(sums.values[band], a + band * kWarpsM * kRowBytes + piece, b + piece);
    }
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kStagesLeft>
DEVICE void wait_for_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStagesLeft) : "memory");
}
