// What the kernels of a locally connected layer have in common. A block takes kPositions
// neighbouring positions of a row, with kWarpsD warps for each.
#pragma once

#include "templates/cuda/common/chains.cuh"
#include "templates/cuda/common/operands.cuh"

constexpr int kThreads = 32 * kPositions * kWarpsD;

// For sums that get this many terms at each step. On tensor cores, those of f32 are in f64.
template <class Sums, int kStepTerms>
using LayerChains =
    Chains<Sums, kTensorCores ? kLongestMmaChain : kLongestFmaChain,
           kTensorCores && kType == kF32 ? 0 : known_or(kSteps, kMostSteps) * 1LL * kStepTerms>;

DEVICE u32 position_of_warp() {
  return threadIdx.x / 32 % kPositions;
}

// Warps of one position share out its weights.
DEVICE u32 share_of_warp() {
  return kWarpsD > 1 ? threadIdx.x / 32 / kPositions : 0;
}

// Weights are (G, OH, OW, C/G, R, S, K/G).
DEVICE Index first_weight(Index group, Index h, Index w) {
  return ((group * kOutH + h) * kOutW + w) * kGroupInputs * (kKernelH * kKernelW) * kGroupOutputs;
}

// A warp issues its lanes' prefetches one by one, so the warps take turns.
template <u32 kBytes>
DEVICE void prefetch_share(const Element* operand) {
  constexpr u32 kPiece = 1024;
  constexpr u32 kPieces = ceil_div(kBytes, kPiece * kEarlyBlocks);
#pragma unroll 1
  for (u32 first = 0; first < kPieces; first += kThreads) {
    const u32 piece = first + threadIdx.x % 32 * (kThreads / 32) + threadIdx.x / 32;
    const u32 byte = (blockIdx.x * kPieces + piece) * kPiece;
    if (piece < kPieces && byte < kBytes)
      prefetch_bulk(operand + byte / kElementBytes, min(kPiece, kBytes - byte));
  }
}

// While the previous grid still runs, the first blocks have L2 fetch a small layer's operands.
DEVICE void prefetch_and_follow(const Operands& op) {
  if (int(blockIdx.x) < kEarlyBlocks && threadIdx.x < kThreads) {
    if constexpr (kEarlyBytesOfA > 0) prefetch_share<kEarlyBytesOfA>(op.a);
    if constexpr (kEarlyBytesOfB > 0) prefetch_share<kEarlyBytesOfB>(op.b);
  }
  follow_previous_grid();
}
