// The geometry that every part of a tiled product agrees on.
//
// A block computes kTileM rows by kTileN columns. A stage holds one step of the reduction in shared
// memory: the lines of A and then those of B. The warps form a kWarpsM x kWarpsN grid, and keep
// their sums as tensor cores lay them out.
#pragma once

#include "templates/cuda/common/chains.cuh"
#include "templates/cuda/product/lines.cuh"
#include "templates/cuda/product/ring.cuh"
#include "templates/cuda/product/sums.cuh"

constexpr bool kUsesFma = layout::uses_fma(kMethod);

constexpr int kWarps = kWarpsM * kWarpsN;
constexpr int kThreads = 32 * kWarps;

// Tiles start kColumnStep apart, which is less than kTileN if they overlap (sectors.cuh).
constexpr bool kOverlaps = kColumnStep < kTileN;

// Two blocks may form a pair, whose tiles share A or B. Each block then loads half of that for
// both.
constexpr bool kPairs = kMulticastsA || kMulticastsB;
constexpr int kPairedRows = kMulticastsB ? 2 : 1;

constexpr int kWarpColumns = kTileN / kWarpsN;
constexpr int kBands = kTileM / (16 * kWarpsM);  // A warp has 16 rows of each band.
constexpr int kChunksPerRow = kWarpColumns / 32;
constexpr int kChunksPerThread = kBands * 2 * kChunksPerRow;

// Packing and gathering can put B's lines in any order. TMA cannot.
constexpr bool kPermuted = !kTransposedB && (kPacked || kMethod != Method::streamed);

constexpr u32 kBytesOfA = kTileM * kLineBytes;
constexpr u32 kBytesOfB = kTileN * kLineBytes;

constexpr int kRealignedLines = (kRealignsA ? kTileM : 0) + (kRealignsB ? kTileN : 0);
constexpr layout::TileMemory kMemory{
    kMethod, kTileM,           kTileN,          kStages,
    kSplit,  kChannelOperands, kRealignedLines, kWarps* kWarpRoomBytes};
constexpr u32 kStageBytes = kMemory.stage_bytes();
constexpr u32 kChannelOffset = kMemory.channels_offset();
constexpr u32 kChannelSetBytes = kMemory.channel_set_bytes();
constexpr u32 kBarrierOffset = kMemory.barriers_offset();
constexpr u32 kLineEndsOffset = kMemory.line_ends_offset();
constexpr u32 kWarpRoomsOffset = kMemory.warp_rooms_offset();

// A step is multiplied in quarters. The last one has only kLastQuarters, and if it is the only one,
// no more are loaded.
constexpr int kLoadedQuarters = known_or(kSteps, kMany) == 1 ? kLastQuarters : 4;

struct Ring {
  static constexpr u32 kStages = ::kStages, kStageBytes = ::kStageBytes, kOffset = 0,
                       kBarrierOffset = ::kBarrierOffset;
};
using Slot = SlotOf<Ring>;

DEVICE u32 line_ends_of(Slot slot) {
  return shared_memory() + kLineEndsOffset + slot.index * kRealignedLines * 16;
}

// Tiles are numbered so that those which run together share operands in L2: through a pair of rows,
// the columns of a panel, then the groups, the rows, the panels, the slices and the samples.
//
// A block has a share of its tile's steps: as one of a cluster of kSplit, or as one of kSlices that
// each leave their sums in a y of their own. The last share may be short.
struct Tile {
  DEVICE explicit Tile(u32 number) {
    first_row = take_digit(number, kPairedRows) * kTileM;
    first_column = take_digit(number, kPanelTiles) * kColumnStep;
    part.group = take_digit(number, kGroups);
    first_row += take_digit(number, kRowTiles / kPairedRows) * (kPairedRows * kTileM);
    first_column += take_digit(number, kColumnTiles / kPanelTiles) * (kPanelTiles * kColumnStep);
    slice = take_digit(number, kSlices);
    part.sample = kSamples > 1 ? number : 0;
    first_step = (slice + blockIdx.x % kSplit) * kBlockSteps;
    steps =
        kSteps % (kSplit * kSlices) == 0 ? kBlockSteps : smaller(kBlockSteps, kSteps - first_step);
  }

  Part part;
  Index first_row, first_column, slice, first_step;
  u32 steps;
};

// The lane whose sums this thread has. Shared memory serves a 16-byte load in half the time if
// lanes 1 or 2 apart ask for the same address, and swapping two bits makes both of FMA's loads so.
DEVICE u32 lane_of_sums() {
  const u32 lane = threadIdx.x % 32;
  return kUsesFma ? (lane & ~0b110U) | (lane & 0b10) << 1 | (lane & 0b100) >> 1 : lane;
}

struct Place {
  int row, column;  // Within the tile.
};

// The chunks of one number cover 8 rows by 32 columns of a warp.
DEVICE Place corner_of_chunks(u32 warp, u32 chunk) {
  const u32 row = chunk % (2 * kBands);
  return {int((row / 2 * kWarpsM + warp % kWarpsM) * 16 + row % 2 * 8),
          int(warp / kWarpsM * kWarpColumns + chunk / (2 * kBands) * 32)};
}

DEVICE Place place_of_chunk(u32 warp, u32 chunk) {
  const u32 lane = lane_of_sums();
  const Place corner = corner_of_chunks(warp, chunk);
  return {int(corner.row + lane / 4), int(corner.column + lane % 4 * kChunk)};
}

// Until read_chunk() has gathered it, a thread's chunk may be four pairs of columns.
constexpr int kRun = kPermuted || layout::multiplies_strict_f32(kMethod) ? kChunk : 2;

// From the corner of the chunks.
DEVICE int column_of_run(int run) {
  return run * kChunk + lane_of_sums() % 4 * kRun;
}

struct Shape {
  static constexpr int kWarpsM = ::kWarpsM, kBands = ::kBands, kWarpColumns = ::kWarpColumns,
                       kRun = ::kRun;
  static constexpr bool kTransposedA = ::kTransposedA, kTransposedB = ::kTransposedB,
                        kRoundedB = kPacked;
};
using Accumulators = TileSums<Shape>;

// mma64 has sums of its own, in f64.
using TileChains =
    Chains<Accumulators, kUsesFma ? kLongestFmaChain : kLongestMmaChain,
           kMethod == Method::mma64 ? 0 : known_or(kBlockSteps, kMostSteps) * 1LL * kStepDepth,
           kHoldsTotals>;
