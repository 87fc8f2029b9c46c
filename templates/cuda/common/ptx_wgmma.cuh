// The tensor cores' instructions for a warpgroup (four warps), in sm_90a. A product takes 64 rows
// through 32 bytes of the reduction, and runs in the background.
//
// Within a basic block, ptxas (12.4 to 13.5 at least) overlooks that a wgmma changes its sums. An
// expression of them after it then gets the value that the same expression had before it. So two
// readings of one register must differ, or have a branch between them, such as a wait for a stage.
#pragma once

#include "templates/cuda/common/ptx_mma.cuh"

// An asm statement must name each accumulator register.
// clang-format off
#define REGISTERS_4 "%0, %1, %2, %3"
#define REGISTERS_8 REGISTERS_4 ", %4, %5, %6, %7"
#define REGISTERS_16 REGISTERS_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define REGISTERS_32 REGISTERS_16 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define REGISTERS_48 REGISTERS_32 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define REGISTERS_64 REGISTERS_48 \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define REGISTERS_96 REGISTERS_64 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define REGISTERS_128 REGISTERS_96 \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define SUMS_4(i) SUM(i), SUM(i + 1), SUM(i + 2), SUM(i + 3)
#define SUMS_8(i) SUMS_4(i), SUMS_4(i + 4)
#define SUMS_16(i) SUMS_8(i), SUMS_8(i + 8)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)
#define SUMS_48(i) SUMS_32(i), SUMS_16(i + 32)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 32)
#define SUMS_96(i) SUMS_64(i), SUMS_32(i + 64)
#define SUMS_128(i) SUMS_64(i), SUMS_64(i + 64)

// Floats take the signs of A and B, and halves also whether each is transposed.
#if SUMS_ARE_INTEGERS
#define WGMMA_OPTIONS(transposes) ";"
#elif FACTORS_ARE_HALVES
#define WGMMA_OPTIONS(transposes) ", 1, 1, " transposes ";"
#else
#define WGMMA_OPTIONS(transposes) ", 1, 1;"
#endif

#define WGMMA(columns, count, operands, transposes, ...)                                   \
  if constexpr (kCount == count)                                                           \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns MMA_DEPTH MMA_SUM            \
                 MMA_INPUT MMA_WEIGHT                                                      \
                 " {" REGISTERS_##count "}, " operands WGMMA_OPTIONS(transposes)           \
                 : SUMS_##count(0) : __VA_ARGS__)

template <int kTransposedA, int kTransposedB, int kAdds, int kCount>
DEVICE void wgmma(Sum (&sums)[kCount], u64 a, u64 b) {
#define FROM_SHARED "l"(a), "l"(b), "n"(kAdds), "n"(kTransposedA), "n"(kTransposedB)
  WGMMA(8, 4, "%4, %5, %6", "%7, %8", FROM_SHARED);
  WGMMA(16, 8, "%8, %9, %10", "%11, %12", FROM_SHARED);
  WGMMA(32, 16, "%16, %17, %18", "%19, %20", FROM_SHARED);
  WGMMA(64, 32, "%32, %33, %34", "%35, %36", FROM_SHARED);
  WGMMA(96, 48, "%48, %49, %50", "%51, %52", FROM_SHARED);
  WGMMA(128, 64, "%64, %65, %66", "%67, %68", FROM_SHARED);
  WGMMA(192, 96, "%96, %97, %98", "%99, %100", FROM_SHARED);
  WGMMA(256, 128, "%128, %129, %130", "%131, %132", FROM_SHARED);
}

// Each warp has its rows of A as mma takes them. They too must stay until the product is done.
template <int kTransposedB, int kCount>
DEVICE void wgmma_from_registers(Sum (&sums)[kCount], const u32 (&a)[4], u64 b) {
#define FROM_REGISTERS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(kTransposedB)
  WGMMA(8, 4, "{%4, %5, %6, %7}, %8, 1", "%9", FROM_REGISTERS);
  WGMMA(16, 8, "{%8, %9, %10, %11}, %12, 1", "%13", FROM_REGISTERS);
  WGMMA(32, 16, "{%16, %17, %18, %19}, %20, 1", "%21", FROM_REGISTERS);
  WGMMA(64, 32, "{%32, %33, %34, %35}, %36, 1", "%37", FROM_REGISTERS);
  WGMMA(96, 48, "{%48, %49, %50, %51}, %52, 1", "%53", FROM_REGISTERS);
  WGMMA(128, 64, "{%64, %65, %66, %67}, %68, 1", "%69", FROM_REGISTERS);
  WGMMA(192, 96, "{%96, %97, %98, %99}, %100, 1", "%101", FROM_REGISTERS);
  WGMMA(256, 128, "{%128, %129, %130, %131}, %132, 1", "%133", FROM_REGISTERS);
}  // clang-format on

// Keeps the compiler from moving uses of the accumulators across this point.
template <int kCount>
DEVICE void pin(Sum (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : SUM(i)::"memory");
}

DEVICE void begin_wgmmas() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void commit_wgmmas() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kGroupsLeft>
DEVICE void wait_for_wgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kGroupsLeft) : "memory");
}
