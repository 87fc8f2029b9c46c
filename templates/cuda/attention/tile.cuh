// The geometry that attention's templates agree on.
//
// A block takes kTileRows rows through the keys, kTileKeys at a time. A row is one query of one
// head. The rows of kPackedHeads heads that share their keys are interleaved, which fills a tile
// when there are few queries. A warp has 16 rows, and a thread two of those.
#pragma once

#include "templates/cuda/product/ring.cuh"
#include "templates/cuda/product/sums.cuh"

using Arguments = layout::NestArguments;

constexpr int kTileRows = 16 * kWarpsM;
constexpr int kWarpKeys = kTileKeys / kWarpsN;
constexpr int kSteps = ceil_div(kColumns * kElementBytes, kLineBytes);
constexpr int kQuarters = ceil_div(kWidth * kElementBytes, 32);  // Of all steps.
constexpr layout::AttentionMemory kMemory{kTileRows, kTileKeys, kSteps, kQueryStages, kStages};

struct QueryRing {
  static constexpr u32 kStages = kQueryStages, kStageBytes = kMemory.query_bytes(), kOffset = 0,
                       kBarrierOffset = kMemory.barriers_offset();
};

// Keys and values take turns in it.
struct KeyRing {
  static constexpr u32 kStages = ::kStages, kStageBytes = kMemory.key_bytes(),
                       kOffset = kMemory.keys_offset(),
                       kBarrierOffset = QueryRing::kBarrierOffset + 16 * kQueryStages;
};

template <int kColumnsOfAWarp>
struct ShapeOf {
  static constexpr int kWarpsM = ::kWarpsM, kBands = 1, kWarpColumns = kColumnsOfAWarp, kRun = 2;
  static constexpr bool kTransposedA = false, kTransposedB = false, kRoundedB = false;
};
using Scores = TileSums<ShapeOf<kWarpKeys>>;
// kColumns is the width, rounded up.
using Outputs = TileSums<ShapeOf<kColumns>>;

// Which of a thread's two rows its i-th sum is in.
DEVICE constexpr int row_of(int i) {
  return i / 2 % 2;
}

// The tiles of a head run together, and so share its keys in L2. Those with the most keys come
// first. With slices, a block has only some of the keys.
struct Tile {
  DEVICE explicit Tile(u32 number) {
    slice = take_digit(number, kSlices);
    first_row = (kRowTiles - 1 - take_digit(number, kRowTiles)) * kTileRows;
    first_head = take_digit(number, kHeads / kPackedHeads) * kPackedHeads;
    sample = number;
    const Index seen = kIsCausal ? min(Index(kKeys), (first_row + kTileRows - 1) / kPackedHeads + 1)
                                 : Index(kKeys);
    first_key = slice * kSliceKeys;
    key_tiles =
        (max(min(seen - first_key, Index(kSliceKeys)), Index(0)) + kTileKeys - 1) / kTileKeys;
  }

  DEVICE Index key_head() const { return first_head / kHeadsOfAKey; }

  Index sample, first_head, first_row, slice, first_key, key_tiles;
};

template <class View>
DEVICE Index offset_of(Index sample, Index head, Index token) {
  return sample * View::kSampleStride + head * View::kHeadStride + token * View::kTokenStride;
}

// A row past the last stands for the last.
struct Row {
  DEVICE Row(const Tile& tile, int within) : sample(tile.sample) {
    const Index row = min(tile.first_row + within, kQueries * kPackedHeads - 1);
    exists = row == tile.first_row + within;
    query = Count(row) / kPackedHeads;
    head = tile.first_head + Count(row) % kPackedHeads;
  }

  template <class View>
  DEVICE Index offset() const {
    return offset_of<View>(sample, head, query);
  }

  Index sample, head, query;
  bool exists;
};

struct OwnRows {
  DEVICE explicit OwnRows(const Tile& tile)
      : rows{{tile, first_within()}, {tile, first_within() + 8}} {}

  static DEVICE int first_within() {
    return threadIdx.x / 32 % kWarpsM * 16 + threadIdx.x % 32 / 4;
  }
  DEVICE const Row& operator[](int row) const { return rows[row]; }

  Row rows[2];
};

template <class View>
DEVICE const Element* elements_of(const Arguments& op) {
  return static_cast<const Element*>(op.views[View::kIndex]);
}

// kCount neighbouring columns of a row.
template <int kCount>
DEVICE void store_y(const Arguments& op, const Row& row, int column, const float* values) {
  constexpr int kPiece = smaller(Y::kAccess, kCount);
  Element* to = const_cast<Element*>(elements_of<Y>(op)) + row.offset<Y>() + column;
#pragma unroll
  for (int i = 0; i < kCount; i += kPiece) {
    if (row.exists && column + i < kWidth) Vector<kType, kPiece>::of(values + i).store(to + i);
  }
}

// What a slice leaves of a row in the workspace.
struct alignas(16) PartialRow {
  static DEVICE PartialRow* of(const Arguments& op, const Row& row) {
    return static_cast<PartialRow*>(const_cast<void*>(op.views[kWorkspaceView])) +
           ((row.sample * kHeads + row.head) * kQueries + row.query) * kSlices;
  }

  float sums[kColumns];
  float largest, total;
};
