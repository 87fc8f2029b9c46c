// The tensor cores' instructions for one warp. For every type, a product takes 16 rows and 8
// columns through 32 bytes of the reduction, and a register holds the same bytes of them.
#pragma once

#include "templates/cuda/common/elements.cuh"
#include "templates/cuda/common/ptx_f64.cuh"

// An asm statement takes only literal text, so the prelude spells out the types, as MMA_INPUT,
// MMA_WEIGHT, MMA_SUM and MMA_DEPTH.
#if SUMS_ARE_INTEGERS
#define SUM(i) "+r"(sums[i])
#else
#define SUM(i) "+f"(sums[i])
#endif

#define MMA(operand_types)                                                        \
  asm("mma.sync.aligned.m16n8" MMA_DEPTH ".row.col" MMA_SUM operand_types MMA_SUM \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"          \
      : SUM(0), SUM(1), SUM(2), SUM(3)                                            \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// Lane 4g + q holds words q and q + 4 of column g in b, and of rows g and g + 8 in a: first q of
// both rows. Its sums are columns 2q and 2q + 1 of row g, and then of row g + 8.
DEVICE void mma(Sum* sums, const u32* a, const u32* b) {
  MMA(MMA_INPUT MMA_WEIGHT);
}

DEVICE void mma_weights_first(Sum* sums, const u32* a, const u32* b) {
  MMA(MMA_WEIGHT MMA_INPUT);
}

// Loads four matrices of 8 x 16 bytes, whose rows the lanes point to.
template <bool kTransposeHalves>
DEVICE void load_matrices(u32 (&fragment)[4], u32 from) {
  if constexpr (kTransposeHalves) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                 : "r"(from));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                 : "r"(from));
  }
}
