// A GEMM or an implicit GEMM whose threads all both load and multiply, for any view and any type.
//
// A block computes one tile, or its share of the tile's reduction. Loads run kLookahead
// steps ahead of the products through a ring of stages, with one barrier to a step.
//
// The constants come from src/targets/gpu/tiled.cpp.
#include "templates/cuda/product/finish.cuh"
#include "templates/cuda/product/multiply_fma.cuh"
#include "templates/cuda/product/multiply_mma.cuh"
#include "templates/cuda/product/multiply_mma64.cuh"
#include "templates/cuda/product/multiply_wgmma.cuh"
#include "templates/cuda/product/realign.cuh"

constexpr int kKnownSteps = known_or(kBlockSteps, kMany);
// NVRTC 13.0 has been seen to drop the exits from an unrolled loop whose length is not known.
constexpr bool kUnrollsSteps = kKnownSteps <= 4 && !layout::multiplies_strict_f32(kMethod) &&
                               known_or(kSteps, 0) % (kSplit * kSlices) == 0;

// The stage being multiplied cannot be refilled; with wgmma, neither can the one before it.
constexpr int kLookahead =
    kStages == kKnownSteps ? kStages : kStages - (kMethod == Method::wgmma ? 2 : 1);
static_assert(kLookahead >= 1 && !kInboxTakesStages);

// A step of packed weights is one block of memory, which the copy engine can move.
constexpr bool kBulkB = kPacked && kMethod == Method::wgmma;

class Loader {
 public:
  DEVICE Loader(const Operands& op, const Tile& tile)
      : first_step_(tile.first_step),
        steps_(tile.steps),
        in_first_warp_(__shfl_sync(~0U, threadIdx.x / 32, 0) == 0),
        a_(op.a, tile.part, tile.first_row, op.padding()),
        b_(op.b, tile.part, tile.first_column, 0),
        packed_(packed_lines(op, tile.part, first_step_, tile.first_column)) {}

  DEVICE void fill() {
    if constexpr (kBulkB) {
      if (threadIdx.x == 0) {
#pragma unroll
        for (u32 index = 0; index < kStages; ++index) init_mbarrier(Slot{index}.filled(), 1);
        fence_async_proxy();
      }
      __syncwarp();
    }
    if constexpr (kPacked) {
#pragma unroll
      for (u32 step = 0; step < kLookahead; ++step) {
        if (step < steps_) load_b(step, Slot{step});
      }
    }
    follow_previous_grid();
    constexpr int kUnroll = kGeneric ? 1 : kLookahead;
#pragma unroll kUnroll
    for (int step = 0; step < kLookahead; ++step) {
      if (u32(step) < steps_) {
        if constexpr (!kPacked) load_b(step, next_);
        a_.load(first_step_ + step, next_.stage(), line_ends_of(next_));
      }
      commit_copies();
      next_.advance();
    }
  }

  // Commits even when there is nothing to load, so that every step waits for the same count.
  DEVICE void refill(u32 step) {
    if (kLookahead < kKnownSteps && step < steps_) {
      if (!kUnrollsSteps && A::kTaps > 1) step = unbounded(step);
      a_.load(first_step_ + step, next_.stage(), line_ends_of(next_));
      load_b(step, next_);
    }
    commit_copies();
    next_.advance();
  }

  DEVICE void wait_for(Slot slot) const {
    wait_for_copies<kLookahead - 1>();
    a_.settle(slot.stage(), line_ends_of(slot));
    b_.settle(slot.stage() + kBytesOfA, line_ends_of(slot) + kEndsOfA);
    if constexpr (kMethod == Method::wgmma) fence_async_proxy();
    __syncthreads();
    if constexpr (kBulkB) wait_for_mbarrier(slot.filled(), slot.parity);
  }

 private:
  static constexpr u32 kEndsOfA = kRealignsA ? kTileM * 16 : 0;

  DEVICE void load_b(Index step, Slot slot) const {
    const Element* from = packed_ + step * kPackedLines * kStepDepth;
    const u32 to = slot.stage() + kBytesOfA;
    if constexpr (!kPacked) {
      b_.load(first_step_ + step, to, line_ends_of(slot) + kEndsOfA);
    } else if constexpr (kBulkB) {
      if (in_first_warp_ && is_elected()) {
        arrive_expecting(slot.filled(), kBytesOfB);
        copy_bulk(to, from, kBytesOfB, slot.filled());
      }
    } else {
      static_assert(kMethod == Method::wgmma || kBytesOfB % (16 * kThreads) == 0);
#pragma unroll
      for (u32 first = 0; first < kBytesOfB; first += 16 * kThreads) {
        const u32 byte = first + threadIdx.x * 16;
        copy_async<16>(to + byte, from + byte / kElementBytes, true);
      }
    }
  }

  Index first_step_;
  u32 steps_;
  bool in_first_warp_;
  Either<kRealignsA, Realign<A, kTileM, kTransposedA, false>,
         Gather<A, kTileM, kTransposedA, kAlongLinesA, false, A::kAccess>>
      a_;
  Either<kRealignsB, Realign<B, kTileN, kTransposedB, kPermuted>,
         Gather<B, kTileN, kTransposedB, kAlongLinesB, kPermuted, B::kAccess>>
      b_;
  const Element* packed_;
  Slot next_;
};

// With any method but wgmma.
template <int kQuarters>
DEVICE void multiply(Accumulators& sums, WideAccumulators& wide_sums, u32 stage) {
  if constexpr (kUsesFma) multiply_with_fma<kQuarters>(sums, stage);
  if constexpr (kMethod == Method::mma64) wide_sums.multiply<kQuarters>(stage);
  if constexpr (kMethod == Method::mma)
    multiply_with_mma<kQuarters>(sums, stage, stage + kBytesOfA);
}

extern "C" __global__ void CLUSTER __launch_bounds__(kThreads, kBlocksPerSm)
    KERNEL(const __grid_constant__ Operands op AND_GIVEN) {
  __builtin_assume(threadIdx.x < kThreads);
  const Tile tile(blockIdx.x / kSplit);
  open_inbox_at_start();
  Loader loader(op, tile);
  loader.fill();
  TileChannels channels(op, tile);

  const WgmmaMultiplier<Shape> multiply_with_wgmma(shared_memory(), shared_memory() + kBytesOfA);
  Accumulators sums;
  TileChains chains;
  WideAccumulators wide_sums;
  Slot slot;
  if constexpr (kMethod == Method::wgmma) pin(sums);
  constexpr int kUnroll = kUnrollsSteps ? kKnownSteps : 1;
#pragma unroll kUnroll
  for (u32 step = 0; step < tile.steps; ++step, slot.advance()) {
    if constexpr (kMethod == Method::wgmma) make_room_for_wgmmas(chains, sums, kStepDepth);
    if constexpr (kMethod != Method::wgmma) chains.make_room(sums, kStepDepth);
    loader.wait_for(slot);
    if constexpr (kMethod == Method::wgmma)
      multiply_with_wgmma.start<kLoadedQuarters>(sums, slot.index * (kStageBytes / 16));
    loader.refill(step + kLookahead);
    channels.observe(op, slot.stage());
    if (kLastQuarters < 4 && step + 1 == kSteps) {
      multiply<kLastQuarters>(sums, wide_sums, slot.stage());
    } else {
      multiply<4>(sums, wide_sums, slot.stage());
    }
    if constexpr (kMethod == Method::wgmma) wait_for_wgmmas<1>();
  }
  if constexpr (kMethod == Method::wgmma) {
    wait_for_wgmmas<0>();
    pin(sums);
  }
  let_next_grid_start();
  chains.collect(sums);
  if constexpr (kMethod == Method::mma64) wide_sums.round_to(sums);
  finish(op, tile, channels, sums);
}
