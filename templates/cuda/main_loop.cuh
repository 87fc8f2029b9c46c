// The pipelined main loop of a tensor-core product, whatever its A operand is.
//
// Loads run kLookahead steps ahead of the products through a ring of stages, with one barrier a
// step. `Rows` supplies A: load(step, stage) starts its part of a stage. B is packed as
// [step][column][64], already swizzled, so a stage's part of it is one contiguous block.
#pragma once

#include "multiply_mma.cuh"
#include "multiply_wgmma.cuh"

constexpr int kBlockSteps = kSteps / kSplit;

// The stage being multiplied cannot be refilled; with wgmma, neither can the one before it.
constexpr int kLookahead = kStages == kBlockSteps ? kStages : kStages - (kWgmma ? 2 : 1);
static_assert(kLookahead >= 1);

class MainLoop {
 public:
  // With wgmma, starts the first loads of B: packed weights never change, so they need not wait for
  // the previous grid.
  DEVICE MainLoop(u32 shared, const Half* packed, Index first_column, int first_step)
      : shared_(shared),
        b_(packed + (first_step * kPackedColumns + first_column) * kStepDepth),
        first_step_(first_step) {
    if constexpr (kWgmma) {
      if (threadIdx.x != 0) return;
#pragma unroll
      for (int slot = 0; slot < kStages; ++slot) init_mbarrier(barrier(slot));
      fence_async_proxy();
#pragma unroll
      for (int step = 0; step < kLookahead; ++step) load_b(step, step);
    }
  }

  template <class Rows>
  DEVICE void fill(const Rows& rows) const {
#pragma unroll
    for (int step = 0; step < kLookahead; ++step) {
      rows.load(first_step_ + step, stage(step));
      if constexpr (!kWgmma) load_b(step, step);
      commit_copies();
    }
  }

  template <class Rows>
  DEVICE void run(const Rows& rows, Accumulators& sums) const {
    constexpr int kUnroll = kBlockSteps <= 4 ? kBlockSteps : 1;
    if constexpr (kWgmma) pin(sums);
#pragma unroll kUnroll
    for (u32 step = 0; step < kBlockSteps; ++step) {
      const u32 slot = step % kStages;
      wait_for_copies<kLookahead - 1>();
      if constexpr (kWgmma) fence_async_proxy();
      __syncthreads();
      if constexpr (kWgmma) {
        wait_for_mbarrier(barrier(slot), step / kStages % 2);
        multiply_with_wgmma(sums, stage(slot));
        refill(rows, step + kLookahead);
        wait_for_wgmma<1>();
      } else {
        refill(rows, step + kLookahead);
        multiply_with_mma(sums, stage(slot));
      }
    }
    if constexpr (kWgmma) {
      wait_for_wgmma<0>();
      pin(sums);
    }
  }

 private:
  DEVICE u32 stage(u32 slot) const { return shared_ + slot * kStageBytes; }
  DEVICE u32 barrier(u32 slot) const { return shared_ + kBarrierOffset + slot * 8; }

  // Commits even when there is nothing to load, so that every step waits for the same count.
  template <class Rows>
  DEVICE void refill(const Rows& rows, u32 step) const {
    if (kLookahead < kBlockSteps && step < kBlockSteps) {
      load_b(step, step % kStages);
      rows.load(first_step_ + step, stage(step % kStages));
    }
    commit_copies();
  }

  DEVICE void load_b(Index step, u32 slot) const {
    const Half* from = b_ + step * kPackedColumns * kStepDepth;
    const u32 to = stage(slot) + kBytesOfA;
    if constexpr (kWgmma) {
      if (threadIdx.x == 0) copy_bulk(to, from, kBytesOfB, barrier(slot));
    } else {
      static_assert(kWgmma || kBytesOfB % (16 * kThreads) == 0);
#pragma unroll
      for (u32 piece = threadIdx.x, i = 0; i < kBytesOfB / (16 * kThreads);
           ++i, piece += kThreads) {
        copy_async<16>(to + piece * 16, from + piece * kChunk, true);
      }
    }
  }

  u32 shared_;
  const Half* b_;
  int first_step_;
};
