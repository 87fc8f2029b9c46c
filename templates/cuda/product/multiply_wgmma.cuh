// One stage's product with wgmma, for sm_90a. Each warpgroup takes 64 rows of each band and all the
// columns. The product runs in the background until wait_for_wgmmas.
#pragma once

#include "templates/cuda/common/ptx_wgmma.cuh"
#include "templates/cuda/product/tile.cuh"

// The matrix descriptor of swizzled lines, in units of 16 bytes: their address, the distance from
// 8 lines to the next and, which only a transposed operand uses, from 64 columns to the next.
class Descriptor {
 public:
  DEVICE explicit Descriptor(u32 address) : low_(kNextColumns | (address & 0x3FFFF) / 16) {}

  DEVICE u64 after(u32 units) const { return kSwizzle128 | kEightLines | (low_ + units); }

 private:
  static constexpr u64 kSwizzle128 = u64{1} << 62;
  static constexpr u64 kEightLines = u64{8 * kLineBytes / 16} << 32;
  static constexpr u32 kNextColumns = 64 * kLineBytes / 16 << 16;

  u32 low_;
};

DEVICE void pin(Accumulators& sums) {
#pragma unroll
  for (auto& band : sums.values) pin(band);
}

// Chains::make_room() for a step of wgmmas, which hold on to the sums until they are done.
DEVICE void make_room_for_wgmmas(TileChains& chains, Accumulators& sums) {
  if (!chains.must_end_before(kStepDepth)) return;
  wait_for_wgmmas<0>();
  pin(sums);
  chains.end_chain(sums);
  pin(sums);
}

class WgmmaMultiplier {
 public:
  // The shuffle tells the compiler that the warpgroup is the same across the warp.
  DEVICE WgmmaMultiplier()
      : a_(shared_memory() + __shfl_sync(~0U, threadIdx.x / 128, 0) * 64 * kLineBytes),
        b_(shared_memory() + kBytesOfA) {}

  DEVICE void operator()(Accumulators& sums, Slot slot) const {
    // A quarter of a step is two pieces of each line, or 16 transposed lines.
    constexpr int kQuarterOfA = kTransposedA ? kLineBytes : 2;
    constexpr int kQuarterOfB = kTransposedB ? kLineBytes : 2;
    const u32 stage = slot.index * (kStageBytes / 16);
    begin_wgmmas();
#pragma unroll
    for (int quarter = 0; quarter < kLoadedQuarters; ++quarter) {
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        wgmma<kTransposedA, kTransposedB>(
            sums.values[band],
            a_.after(stage + band * kWarpsM * kLineBytes + quarter * kQuarterOfA),
            b_.after(stage + quarter * kQuarterOfB));
      }
    }
    commit_wgmmas();
  }

 private:
  Descriptor a_, b_;
};
