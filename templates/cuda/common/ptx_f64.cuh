// Shared memory and the tensor cores, for doubles.
#pragma once

#include "templates/cuda/common/ptx.cuh"

DEVICE double load_double(u32 from) {
  double value;
  asm volatile("ld.shared.f64 %0, [%1];" : "=d"(value) : "r"(from));
  return value;
}

// The compiler cannot drop it.
DEVICE void add_zero(double& value) {
  asm volatile("add.rn.f64 %0, %0, 0d0000000000000000;" : "+d"(value));
}

// From sm_90 on. It has the layout of mma() for 4-byte elements.
DEVICE void mma_f64(double* sums, const double (&a)[4], const double (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
}

// Half of that: the first 4 terms. The sums are those of the upper 8 rows, and of the lower.
DEVICE void paired_mma_f64(double* upper, double* lower, const double* a, double b) {
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, "
      "%2, %3};"
      : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1])
      : "d"(a[0]), "d"(a[1]), "d"(b));
}

// A quarter of it: the first 8 rows, through the first 4 terms.
DEVICE void small_mma_f64(double* sums, double a, double b) {
  asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
      : "+d"(sums[0]), "+d"(sums[1])
      : "d"(a), "d"(b));
}
