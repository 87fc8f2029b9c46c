// The geometry that every part of a tensor-core product agrees on.
//
// A block computes kTileM rows by kTileN columns, taking 64 values of the reduction at a step.
// A stage holds one step in shared memory: the rows of A and then those of B (one per output
// column), 128 bytes each, in the 128-byte swizzle that wgmma reads and that keeps ldmatrix free of
// bank conflicts.
//
// Packing permutes B's rows in groups of 32, so that the fragments that a thread gets from four
// 8-column products are 8 neighbouring columns: a "chunk", stored with one 16-byte access.
#pragma once

#include "half.cuh"

constexpr int kThreads = 32 * kWarpsM * kWarpsN;
constexpr int kStepDepth = 64;
constexpr int kRowBytes = kStepDepth * sizeof(Half);
constexpr int kChunk = 8;

constexpr int kWarpColumns = kTileN / kWarpsN;
constexpr int kBands = kTileM / (16 * kWarpsM);  // A warp has 16 rows of each band.
constexpr int kChunksPerThread = kBands * 2 * (kWarpColumns / 32);

constexpr u32 kBytesOfA = kTileM * kRowBytes;
constexpr u32 kBytesOfB = kTileN * kRowBytes;
constexpr u32 kStageBytes = kBytesOfA + kBytesOfB;

// Shared memory holds the stages, the inbox of split.cuh, the bias and one mbarrier per stage.
constexpr int kWarpChunks = kChunksPerThread * kWarpsM * kWarpsN;
constexpr int kInboxSlots = kSplit > 1 ? (kWarpChunks + kSplit - 1) / kSplit* kSplit : 0;
constexpr u32 kInboxSlotBytes = 32 * kChunk * sizeof(float);
constexpr u32 kInboxOffset = kStages * kStageBytes;
constexpr u32 kBiasOffset = kInboxOffset + kInboxSlots * kInboxSlotBytes;
constexpr u32 kBarrierOffset = kBiasOffset + kTileN * sizeof(float);
static_assert(kBarrierOffset + kStages * 8 == kSharedBytes, "the planner counts differently");

// The byte offset of a row's 16-byte piece.
DEVICE u32 swizzled(u32 row, u32 piece) {
  return row * kRowBytes + ((piece ^ (row % 8)) * 16);
}

struct Place {
  int row, column;  // Within the tile.
};

DEVICE Place place_of_chunk(u32 warp, u32 lane, u32 chunk) {
  constexpr u32 kGroups = kWarpColumns / 32;
  const u32 band = chunk / kGroups / 2;
  const u32 half = chunk / kGroups % 2;
  return {
      static_cast<int>((band * kWarpsM + warp % kWarpsM) * 16 + half * 8 + lane / 4),
      static_cast<int>(warp / kWarpsM * kWarpColumns + chunk % kGroups * 32 + lane % 4 * kChunk)};
}

struct Accumulators {
  // For each band, four values per 8-column product, as both mma.sync and wgmma lay them out.
  float values[kBands][kWarpColumns / 2] = {};

  DEVICE void read_chunk(int chunk, float (&sums)[kChunk]) const {
    constexpr int kGroups = kWarpColumns / 32;
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      sums[i] = values[chunk / kGroups / 2]
                      [chunk % kGroups * 16 + i / 2 * 4 + chunk / kGroups % 2 * 2 + i % 2];
    }
  }
};
