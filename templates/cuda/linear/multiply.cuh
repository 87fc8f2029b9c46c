// Adds a stage's products to a warp's sums, with mma.sync or with wgmma.
//
// The tensor cores keep only about 14 bits of a sum of fp8 products. So such a sum takes one line,
// and is then added to the others in f32.
#pragma once

#include "templates/cuda/common/ptx_mma.cuh"
#include "templates/cuda/linear/tile.cuh"
#if USES_WGMMA
#include "templates/cuda/linear/wgmma_line.cuh"
#endif

using Sums = float[kBands][kTokens / 2];

#if IS_LOW_BIT
#include "templates/cuda/linear/low_bits.cuh"
#else
constexpr bool kScalesSums = false;

// A warp's weights in one line of a band.
class WeightLine {
 public:
  DEVICE WeightLine(Slot slot, u32 warp, int band, u32 line)
      : weights_(weights_in(slot, half_of(band))),
        row_(column_of(warp, band) + own_lane() % 16),
        line_(line) {}

  DEVICE void load(int quarter, u32 (&fragment)[4]) const {
    load_matrices<false>(
        fragment, weights_ + place_in<BoxOfW>(line_, row_, 32 * quarter + own_lane() / 16 * 16));
  }

  DEVICE float scale(bool /*is_lower*/) const { return 1; }

 private:
  u32 weights_, row_, line_;
};
#endif

DEVICE void promote(float (&sums)[kTokens / 2], const float (&of_line)[kTokens / 2], Slot slot,
                    u32 warp, int band, u32 line) {
  if constexpr (kGroup == 0) {
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) sums[i] += of_line[i];
  } else {
    const float of_weights = in_shared<float>(
        scales_of(slot) + place_of_w_scale(half_of(band), line, column_of(warp, band) / 128));
#pragma unroll
    for (int i = 0; i < kTokens / 2; i += 4) {
      const float2 of_x =
          in_shared<float2>(scales_of(slot) + place_of_x_scale(line, 2 * i + own_lane() % 4 * 2));
      const float scales[] = {of_x.x * of_weights, of_x.y * of_weights};
#pragma unroll
      for (int j = i; j < i + 4; ++j) sums[j] = fmaf(of_line[j], scales[j % 2], sums[j]);
    }
  }
}

#if !USES_WGMMA

class Multiplier {
 public:
  DEVICE void add(Sums& sums, Slot slot, u32 warp) {
#pragma unroll
    for (int line = 0; line < kOwnLines; ++line)
      add_line(sums, slot, warp, first_line_of(warp) + line);
    // TMA will write where these reads were.
    if constexpr (USES_TMA) fence_async_proxy();
    arrive(slot.emptied());
  }

  DEVICE void begin(Sums& /*sums*/) {}
  DEVICE void end(Sums& /*sums*/) {}

 private:
  static DEVICE void add_line(Sums& sums, Slot slot, u32 warp, u32 line) {
    // For each 8 tokens, two registers of each quarter. A box may hold fewer tokens than the tile.
    u32 tokens[kTokens / 8][2][4];
#pragma unroll
    for (int i = 0; i < kTokens / 4; ++i) {
      const u32 token = min(i / 2 * 8 + own_lane() % 8, BoxOfX::kLines - 1U);
      load_matrices<false>(
          tokens[i / 2][i % 2],
          slot.stage() + place_in<BoxOfX>(line, token, i % 2 * 64 + own_lane() / 8 * 16));
    }
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      const WeightLine weights(slot, warp, band, line);
      float of_line[kTokens / 2] = {};
      float* const own = kIsFp8 || kScalesSums ? of_line : sums[band];
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        u32 fragment[4];
        weights.load(quarter, fragment);
#pragma unroll
        for (int i = 0; i < kTokens / 8; ++i)
          mma(own + 4 * i, fragment, tokens[i][quarter / 2] + quarter % 2 * 2);
      }
      if constexpr (kIsFp8) promote(sums[band], of_line, slot, warp, band, line);
#pragma unroll
      for (int i = 0; kScalesSums && i < kTokens / 2; ++i)
        sums[band][i] = fmaf(of_line[i], weights.scale(i / 2 % 2), sums[band][i]);
    }
  }
};

#else

class Multiplier {
 public:
  // ptxas would serialize the wgmmas if the sums were cleared among them.
  DEVICE void begin(Sums& sums) {
#pragma unroll
    for (int band = 0; band < kBands; ++band) pin(sums[band]);
  }

  DEVICE void add(Sums& sums, Slot slot, u32 warp) {
    const auto weights_of = [&](int turn) {
      return WeightLine(slot, warp, turn % kBands, first_line_of(warp) + turn / kBands);
    };
    // Packed weights are read a turn ahead, since an SM has too few warps to hide that wait.
    WeightLine next = weights_of(0);
#pragma unroll
    for (int turn = 0; turn < kOwnLines * kBands; ++turn) {
      const u32 line = first_line_of(warp) + turn / kBands;
      const int band = turn % kBands;
      const Descriptor tokens(slot.stage() + line * kTokens * kLineBytes);
      if constexpr (kIsLowBit) {
        const WeightLine own = next;
        if (turn + 1 < kOwnLines * kBands) next = weights_of(turn + 1);
        add_widened(sums[band], own, tokens, fragments_[turn % 2]);
        if (turn == 0) free_previous();
        continue;
      }
      const Descriptor weights(weights_in(slot, half_of(band)) +
                               (line * kTileColumns + column_of(warp / 4 * 4, band)) * kLineBytes);
      if constexpr (kIsFp8) {
        float of_line[kTokens / 2];
        start_line<false>(of_line, weights, tokens);
        wait_for_wgmmas<0>();
        pin(of_line);
        promote(sums[band], of_line, slot, warp, band, line);
      } else {
        start_line<true>(sums[band], weights, tokens);
      }
    }
    if constexpr (kIsFp8) return arrive(slot.emptied());
    if constexpr (!kIsLowBit) {
      wait_for_wgmmas<kOwnLines * kBands>();
      free_previous();
    }
    in_use_ = slot.emptied();
  }

  DEVICE void end(Sums& sums) {
    wait_for_wgmmas<0>();
#pragma unroll
    for (int band = 0; band < kBands; ++band) pin(sums[band]);
    free_previous();
  }

 private:
  // These are widened while the tensor cores still read the other set of fragments.
  static DEVICE void add_widened(float (&sums)[kTokens / 2], const WeightLine& weights,
                                 const Descriptor& tokens, u32 (&fragments)[4][4]) {
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) weights.load(quarter, fragments[quarter]);
#pragma unroll
    for (int i = 0; i < 16; ++i) asm volatile("" : "+r"(fragments[i / 4][i % 4]));
    begin_wgmmas();
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter)
      wgmma_from_registers<false>(sums, fragments[quarter], tokens.after(2 * quarter));
    commit_wgmmas();
    wait_for_wgmmas<1>();
  }

  // A branch here would make ptxas serialize the wgmmas.
  DEVICE void free_previous() { arrive_if(in_use_ != 0, in_use_); }

  u32 in_use_ = 0;  // The mbarrier that frees the stage of the wgmmas in flight.
  u32 fragments_[2][4][4];
};

#endif
