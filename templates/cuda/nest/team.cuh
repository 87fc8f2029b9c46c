// The kTeam threads that share a row of terms. They are kLanes apart, and the threads between them
// have neighbouring rows.
#pragma once

#include "templates/cuda/common/basics.cuh"

constexpr int kTeamSpan = kLanes * kTeam;

// Leaves the team's results in every member. A kernel's calls differ in kUse, which gives each its
// own shared memory.
template <int kUse, class Number, int kCount, class Combine>
DEVICE void combine_in_team(Number (&values)[kCount], const Combine& combine) {
#pragma unroll
  for (int apart = kLanes; apart < kTeamSpan && apart < 32; apart *= 2) {
#pragma unroll
    for (Number& value : values) value = combine(value, __shfl_xor_sync(~0U, value, apart));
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
