// The kTeam threads that share a row of terms. They are kLanes apart, and the threads between them
// have neighbouring rows. With kSplit > 1 a block has one team, and those of a cluster share a row.
#pragma once

#include "templates/cuda/common/basics.cuh"
#include "templates/cuda/common/ptx_hopper.cuh"

constexpr int kTeamSpan = kLanes * kTeam;

// Each block sends its results to all, whose threads must have met at the cluster's barrier once.
template <int kUse, int kCount, class Combine>
DEVICE void combine_in_cluster(float (&values)[kCount], const Combine& combine) {
  __shared__ float of_blocks[kSplit][kCount][kLanes];
  const u32 lane = threadIdx.x % kLanes;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const u32 own = __cvta_generic_to_shared(&of_blocks[blockIdx.x % kSplit][i][lane]);
    if (threadIdx.x < kSplit * kLanes) store_float_to_peer(threadIdx.x / kLanes, own, values[i]);
  }
  __syncwarp();
  publish_to_cluster();
  wait_for_cluster();
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    values[i] = of_blocks[0][i][lane];
#pragma unroll
    for (int block = 1; block < kSplit; ++block)
      values[i] = combine(values[i], of_blocks[block][i][lane]);
  }
}

// Leaves the team's results in every member. A kernel's calls differ in kUse, which gives each its
// own shared memory.
template <int kUse, class Number, int kCount, class Combine>
DEVICE void combine_in_team(Number (&values)[kCount], const Combine& combine) {
#pragma unroll
  for (int apart = kLanes; apart < kTeamSpan && apart < 32; apart *= 2) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      values[i] = combine(values[i], __shfl_xor_sync(~0U, values[i], apart));
  }
  if constexpr (kTeamSpan > 32) {
    constexpr int kWarps = ceil_div(kTeamSpan, 32);
    __shared__ __align__(16) Number of_warps[kThreads / kTeamSpan][kCount][kWarps][kLanes];
    auto& own = of_warps[threadIdx.x / kTeamSpan];
    const u32 lane = threadIdx.x % kLanes;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (threadIdx.x % 32 < kLanes) own[i][threadIdx.x / 32 % kWarps][lane] = values[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values[i] = own[i][0][lane];
#pragma unroll
      for (int warp = 1; warp < kWarps; ++warp) values[i] = combine(values[i], own[i][warp][lane]);
    }
  }
  if constexpr (kSplit > 1 && sizeof(Number) == 4) combine_in_cluster<kUse>(values, combine);
}

struct Add {
  template <class Number>
  DEVICE Number operator()(Number x, Number y) const {
    return x + y;
  }
};

struct Larger {
  DEVICE float operator()(float x, float y) const { return at_least(x, y); }
};
