// Stores 8 rows of a warp's outputs in whole sectors of 32 bytes, where y's rows do not start with
// one. L2 takes about ten times as long over a sector whose parts come at different times.
//
// The outputs are put in shared memory, at the same place within a sector as they have in y, and
// leave from there in aligned pieces. Neighbouring tiles overlap, and the one on the left stores
// the sector that they share. If a tile has whole rows that adjoin, the 8 are one run.
#pragma once

#include "templates/cuda/product/tile.cuh"

class SectorRows {
 public:
  using Out = Bits<kOutType>;
  static constexpr bool kIsOneRun =
      known_or(kColumnTiles, 0) == 1 && known_or(Y::kRowStride, 0) == known_or(Y::kChannels, 1);

  DEVICE SectorRows(const Operands& op, const Tile& tile, Index first_row)
      : first_(op.y + (offset_of<Y>(tile.part) + first_row * Y::kRowStride + tile.first_column)),
        room_(shared_memory() + kWarpRoomsOffset + threadIdx.x / 32 * kWarpRoomBytes),
        rows_(max(min(Y::kRows - first_row, Index(8)), Index(0))),
        is_first_(tile.first_column == 0),
        is_last_(tile.first_column == (kColumnTiles - 1) * kColumnStep) {}

  // In shared memory.
  DEVICE u32 place_of_row(u32 row) const {
    return room_ +
           (kIsOneRun ? phase_of(0) + row * Y::kChannels * kSize : row * kRunRoom + phase_of(row));
  }

  // The whole warp calls this together, after a __syncwarp().
  DEVICE void store() const {
    constexpr int kPiecesPerRun = kRunRoom / 16;
    constexpr int kPasses = ceil_div(kRuns * kPiecesPerRun, 32);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const u32 number = pass * 32 + threadIdx.x % 32;
      const Run run = run_at(number / kPiecesPerRun);
      const int byte = number % kPiecesPerRun * 16;
      if (byte < run.begin || byte + 16 > run.end) continue;
      u32 words[4];
      load_shared<4>(words, run.room + byte);
      store_global(run.sector + byte, words);
    }
    if (is_first_ || is_last_) store_ends();
  }

 private:
  static constexpr int kSize = sizeof(Out);
  static constexpr int kRuns = kIsOneRun ? 1 : 8;
  static constexpr int kRunRoom =
      kIsOneRun ? ceil_div(8 * known_or(Y::kChannels, 0) * kSize, 32) * 32 + 32
                : kTileN * kSize + 32;

  // The tile stores the bytes from `begin` to `end` after the start of the run's first sector.
  struct Run {
    u8* sector;
    u32 room;
    int begin, end;
  };

  DEVICE int phase_of(u32 row) const {
    return misalignment(first_ + Index(row) * Y::kRowStride, 32);
  }

  DEVICE Run run_at(u32 index) const {
    const int phase = phase_of(index);
    const int boundary = phase > 0 ? 32 : 0;
    const int columns = Y::kChannels - (kColumnTiles - 1) * kColumnStep;
    const int end = is_last_ ? phase + (kIsOneRun ? rows_ : 1) * columns * kSize
                             : boundary + kColumnStep * kSize;
    return {reinterpret_cast<u8*>(first_ + Index(index) * Y::kRowStride) - phase,
            room_ + index * kRunRoom, is_first_ ? phase : boundary,
            int(index) < (kIsOneRun ? min(rows_, 1) : rows_) ? end : 0};
  }

  // The elements in a run's first and last piece, if those are not whole.
  DEVICE void store_ends() const {
    constexpr int kPerPiece = 16 / kSize;
#pragma unroll 1
    for (int first = 0; first < kRuns * 2 * kPerPiece; first += 32) {
      u32 number = first + threadIdx.x % 32;
      const int within = take_digit(number, kPerPiece) * kSize;
      const bool is_tail = take_digit(number, 2);
      const Run run = run_at(number);
      const int edge = is_tail ? run.end : run.begin;
      const int byte = edge / 16 * 16 + within;
      if (edge % 16 != 0 && byte >= run.begin && byte < run.end)
        *reinterpret_cast<Out*>(run.sector + byte) = in_shared<Out>(run.room + byte);
    }
  }

  Out* first_;
  u32 room_;
  int rows_;
  bool is_first_, is_last_;
};
