// In place of multiply.cuh and finish.cuh, for many tokens of fp8: they are wgmma's first factor.
//
// A warp takes 16 tokens in each band, by all of the tile's columns. A thread then has only two
// tokens' scales to read for a line, and its sums reach y without passing through shared memory.
#pragma once

#include "templates/cuda/linear/tile.cuh"
#include "templates/cuda/linear/wgmma_line.cuh"

struct Shape {
  static constexpr int kBands = kBandsOfAHalf, kRun = 2, kWarpColumns = kHalves * kTileColumns;
};
using Sums = TileSums<Shape>;

constexpr int kSumsOfAHalf = kTileColumns / 2;

// A thread's first token in a band. Its other is 8 further.
DEVICE u32 token_of(u32 warp, int band) {
  return 16 * (band * kWarps + warp) + own_lane() / 4;
}

class Multiplier {
 public:
  DEVICE void add(Sums& sums, Slot slot, u32 warp) {
#pragma unroll
    for (int turn = 0; turn < kLines * Shape::kBands; ++turn) {
      const int line = turn / Shape::kBands, band = turn % Shape::kBands;
      float of_line[kHalves * kSumsOfAHalf];
      // With a gate a stage has one line, so its halves adjoin.
      start_line<false>(
          of_line,
          Descriptor(slot.stage() +
                     (line * kTokens + 16 * (band * kWarps + warp / 4 * 4)) * kLineBytes),
          Descriptor(weights_in(slot, 0) + line * kTileColumns * kLineBytes));
      float scales[kHalves][2];
#pragma unroll
      for (int i = 0; i < 2 * kHalves; ++i) {
        scales[i / 2][i % 2] =
            kScalesAtEnd
                ? 1
                : in_shared<float>(scales_of(slot) +
                                   place_of_x_scale(line, token_of(warp, band) + i % 2 * 8)) *
                      in_shared<float>(scales_of(slot) + place_of_w_scale(i / 2, line, 0));
      }
      wait_for_wgmmas<0>();
      pin(of_line);
      if (turn == kLines * Shape::kBands - 1) arrive(slot.emptied());
#pragma unroll
      for (int i = 0; i < kHalves * kSumsOfAHalf; ++i)
        sums.values[band][i] =
            fmaf(of_line[i], scales[i / kSumsOfAHalf][i / 2 % 2], sums.values[band][i]);
    }
  }

  DEVICE void begin(Sums& /*sums*/) {}
  DEVICE void end(Sums& /*sums*/) {}
};

DEVICE void apply_scales(const Arguments& op, const Tile& tile, Sums& sums, u32 warp) {
  float of_x[Shape::kBands][2];
#pragma unroll
  for (int row = 0; row < 2 * Shape::kBands; ++row)
    of_x[row / 2][row % 2] =
        tile.x_scale(op, min(token_of(warp, row / 2) + row % 2 * 8, tile.tokens - 1U));
#pragma unroll
  for (int i = 0; i < kHalves * kSumsOfAHalf; ++i) {
    const float of_w =
        tile.w_scale(op, i / kSumsOfAHalf, i % kSumsOfAHalf / 4 * 8 + own_lane() % 4 * 2 + i % 2);
#pragma unroll
    for (int band = 0; band < Shape::kBands; ++band)
      sums.values[band][i] = sums.values[band][i] * of_w * of_x[band][i / 2 % 2];
  }
}

DEVICE void finish(const Arguments& op, const Tile& tile, Sums& sums, u32 warp) {
  constexpr int kRows = 2 * Shape::kBands;
  if constexpr (kScalesAtEnd) apply_scales(op, tile, sums, warp);
#pragma unroll
  for (int i = 0; kHalves == 2 && i < Shape::kBands * kSumsOfAHalf; ++i) {
    float* const gate = &sums.values[i / kSumsOfAHalf][i % kSumsOfAHalf];
    *gate = activate(*gate) * gate[(kHalves - 1) * kSumsOfAHalf];
  }
#pragma unroll
  for (int column = 0; column < kTileColumns; column += 32) {
    Place places[kRows];
    Operands operands[kRows];
    bool exists[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const int token = token_of(warp, row / 2) + row % 2 * 8;
      places[row] = {Index(tile.first_token) + token,
                     Index(tile.first_column + column + own_lane() % 4 * kChunk)};
      exists[row] = token < tile.tokens && places[row].at[1] < kN;
      if (exists[row]) operands[row].load(op, places[row]);
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      float values[kChunk];
      sums.read_chunk(column / 32 * kRows + row, values);
      if (!exists[row]) continue;
      operands[row].apply(values);
      store_y<kChunk>(op, places[row].offset<Y>(), values, places[row].count());
    }
  }
}
