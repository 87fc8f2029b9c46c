#pragma once

#include "templates/cuda/product/multiply_wgmma.cuh"

// Starts a warpgroup's product through one line of the reduction. Without kAdds the old sums are
// dropped.
template <bool kAdds, int kCount>
DEVICE void start_line(float (&sums)[kCount], const Descriptor& first, const Descriptor& second) {
  // With one step every band adds its line to a known zero, and ptxas would merge those additions
  // (see ptx_wgmma.cuh). So each gets new registers, which in a longer loop would spill.
#pragma unroll
  for (int i = 0; !kAdds && kSteps <= kSplit && i < kCount; ++i) asm volatile("" : "=f"(sums[i]));
  begin_wgmmas();
  wgmma<false, false, kAdds>(sums, first.after(0), second.after(0));
#pragma unroll
  for (int quarter = 1; quarter < 4; ++quarter)
    wgmma<false, false, true>(sums, first.after(2 * quarter), second.after(2 * quarter));
  commit_wgmmas();
}
