// Hands a tile's finished sums, chunk by chunk, to `finish(place, sums)`.
//
// With kSplit > 1 the blocks of a cluster have each summed a part of the reduction. A warp's worth
// of chunks belongs to one of them: the others send it their partial sums through distributed
// shared memory, and it adds them in rank order, so the result has the same bits on every run.
#pragma once

#include "tile.cuh"

template <class Finish>
DEVICE void finish_own_sums(const Accumulators& accumulators, const Finish& finish) {
#pragma unroll
  for (int chunk = 0; chunk < kChunksPerThread; ++chunk) {
    float sums[kChunk];
    accumulators.read_chunk(chunk, sums);
    finish(place_of_chunk(threadIdx.x / 32, threadIdx.x % 32, chunk), sums);
  }
}

// The caller has run announce_to_cluster(): a block must have started before it is written to.
template <class Finish>
DEVICE void finish_cluster_sums(const Accumulators& accumulators, u32 shared, u32 rank,
                                const Finish& finish) {
  constexpr u32 kWarps = kThreads / 32;
  constexpr u32 kSecondHalf = kInboxSlotBytes / 2;
  const u32 warp = threadIdx.x / 32;
  const u32 lane = threadIdx.x % 32;
  const auto inbox = [&](u32 item, u32 sender) {
    return shared + kInboxOffset + (item / kSplit * kSplit + sender) * kInboxSlotBytes + lane * 16;
  };

  wait_for_cluster();
#pragma unroll
  for (int chunk = 0; chunk < kChunksPerThread; ++chunk) {
    const u32 item = chunk * kWarps + warp;
    float sums[kChunk];
    accumulators.read_chunk(chunk, sums);
    store_to_peer(item % kSplit, inbox(item, rank), sums);
    store_to_peer(item % kSplit, inbox(item, rank) + kSecondHalf, sums + 4);
  }
  publish_to_cluster();
  wait_for_cluster();

#pragma unroll
  for (u32 first = 0; first < kWarpChunks; first += kWarps * kSplit) {
    const u32 item = first + warp * kSplit + rank;
    if (item >= kWarpChunks) break;
    float sums[kChunk] = {};
#pragma unroll
    for (int sender = 0; sender < kSplit; ++sender) {
      float part[kChunk];
      load_shared(part, inbox(item, sender));
      load_shared(part + 4, inbox(item, sender) + kSecondHalf);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) sums[i] += part[i];
    }
    finish(place_of_chunk(item % kWarps, lane, item / kWarps), sums);
  }
}
