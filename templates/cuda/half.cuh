// Conversions of the 16-bit element type: bf16 if the prelude's kBf16 is set, else f16.
#pragma once

#include "ptx.cuh"

using Half = u16;

DEVICE float to_float(Half value) {
  if constexpr (kBf16) return __uint_as_float(u32{value} << 16);
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value));
  return wide;
}

// Rounds to nearest even; `low` gets the lower address.
DEVICE u32 to_half_pair(float low, float high) {
  u32 pair;
  if constexpr (kBf16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}
