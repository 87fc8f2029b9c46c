// One stage's product with wgmma, for sm_90a. Each warpgroup takes 64 rows of each band and all the
// columns. The product runs in the background until wait_for_wgmmas.
#pragma once

#include "templates/cuda/common/ptx_wgmma.cuh"
#include "templates/cuda/product/sums.cuh"

// The matrix descriptor of swizzled lines, in units of 16 bytes: their address, the distance from
// 8 lines to the next and, which only a transposed operand uses, from 64 columns to the next.
class Descriptor {
 public:
  DEVICE explicit Descriptor(u32 address, u32 lines_to_next_columns = 64)
      : low_(lines_to_next_columns * kLineBytes / 16 << 16 | (address & 0x3FFFF) / 16) {}

  DEVICE u64 after(u32 units) const { return kSwizzle128 | kEightLines | (low_ + units); }

 private:
  static constexpr u64 kSwizzle128 = u64{1} << 62;
  static constexpr u64 kEightLines = u64{8 * kLineBytes / 16} << 32;

  u32 low_;
};

template <class Shape>
DEVICE void pin(TileSums<Shape>& sums) {
  // NVRTC 13.0 has been seen to keep the sums in local memory for a loop over their range.
#pragma unroll
  for (int band = 0; band < Shape::kBands; ++band) pin(sums.values[band]);
}

// Chains::make_room() for a step of wgmmas, which hold on to the sums until they are done.
template <class TileChains, class Shape>
DEVICE void make_room_for_wgmmas(TileChains& chains, TileSums<Shape>& sums, int terms) {
  if (!chains.must_end_before(terms)) return;
  wait_for_wgmmas<0>();
  pin(sums);
  chains.end_chain(sums);
  pin(sums);
}

template <class Shape>
class WgmmaMultiplier {
 public:
  // The shuffle tells the compiler that the warpgroup is the same across the warp.
  DEVICE WgmmaMultiplier(u32 lines_of_a, u32 lines_of_b)
      : a_(lines_of_a + __shfl_sync(~0U, threadIdx.x / 128, 0) * 64 * kLineBytes), b_(lines_of_b) {}

  // For a step that lies so many of a descriptor's units after those lines.
  template <int kQuarters>
  DEVICE void start(TileSums<Shape>& sums, u32 units) const {
    begin_wgmmas();
    add<kQuarters>(sums, units, units);
    commit_wgmmas();
  }

  // The middle of that. With kReplaces the old sums are dropped.
  template <int kQuarters, bool kReplaces = false>
  DEVICE void add(TileSums<Shape>& sums, u32 a_units, u32 b_units) const {
    // A quarter of a step is two pieces of each line, or 16 transposed lines.
    constexpr int kQuarterOfA = Shape::kTransposedA ? kLineBytes : 2;
    constexpr int kQuarterOfB = Shape::kTransposedB ? kLineBytes : 2;
#pragma unroll
    for (int quarter = 0; quarter < kQuarters; ++quarter) {
#pragma unroll
      for (int band = 0; band < Shape::kBands; ++band) {
        const u64 a =
            a_.after(a_units + band * Shape::kWarpsM * kLineBytes + quarter * kQuarterOfA);
        const u64 b = b_.after(b_units + quarter * kQuarterOfB);
        if (kReplaces && quarter == 0) {
          wgmma<Shape::kTransposedA, Shape::kTransposedB, false>(sums.values[band], a, b);
        } else {
          wgmma<Shape::kTransposedA, Shape::kTransposedB, true>(sums.values[band], a, b);
        }
      }
    }
  }

 private:
  Descriptor a_, b_;
};
