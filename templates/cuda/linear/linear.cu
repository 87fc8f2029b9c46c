// A linear layer whose weights are halves, fp8, or packed integers of 4 or 8 bits, with perhaps a
// gate and experts.
//
// Producers keep a ring of stages full, and the other warps empty it. A stage holds kLines lines of
// the reduction, so that a few large copies keep the memory busy however small the tile.
//
// The constants and the tensor maps come from src/operations/linear/cuda/recipe.cpp.
#include "templates/cuda/linear/produce.cuh"
#if TOKENS_FIRST
#include "templates/cuda/linear/tokens_first.cuh"
#else
#include "templates/cuda/linear/finish.cuh"
#endif

// Returns whether it had a tile.
DEVICE bool consume(const Arguments& op, u32 warp) {
  wait_for_previous_grid();
  Slot slot;
  bool had_tile = false;
  Schedule().for_each_tile(op, [&](const Tile& tile) {
    Sums sums = {};
    Multiplier multiplier;
    multiplier.begin(sums);
#pragma unroll 1
    for (int step = 0; step < tile.steps; ++step, slot.advance()) {
      wait_for_mbarrier(slot.filled(), slot.parity);
      multiplier.add(sums, slot, warp);
    }
    multiplier.end(sums);
    finish(op, tile, sums, warp);
    had_tile = true;
  });
  return had_tile;
}

#if CLUSTER_BLOCKS > 1
#define CLUSTER __cluster_dims__(CLUSTER_BLOCKS, 1, 1)
#else
#define CLUSTER
#endif

#if USES_TMA
#define AND_MAPS , const __grid_constant__ TensorMap x_map, const __grid_constant__ TensorMap w_map
#define MAPS x_map, w_map
#else
#define AND_MAPS
#define MAPS
#endif

extern "C" __global__ void CLUSTER __launch_bounds__(kThreads + kProducerThreads, kBlocksPerSm)
    KERNEL(const __grid_constant__ Arguments op AND_GIVEN AND_MAPS) {
  if (threadIdx.x < Ring::kStages) {
    init_mbarrier(Slot{threadIdx.x}.filled(), kArrivals);
    init_mbarrier(Slot{threadIdx.x}.emptied(), kThreads);
    if constexpr (USES_TMA) fence_async_proxy();
  }
  __syncthreads();
  if constexpr (kSplit > 1) announce_to_cluster();
  const u32 warp = own_warp();
  bool has_exchanged = false;
  if (warp < kWarps) {
    if constexpr (kLendsRegisters) take_registers<layout::consumer_registers(kThreads)>();
    has_exchanged = consume(op, warp);
  } else {
    if constexpr (kLendsRegisters) give_up_registers<layout::producer_registers(kThreads)>();
    if (warp < kWarps + kCopyingThreads / 32) produce(op, Maps{MAPS});
  }
  if (kSplit > 1 && !has_exchanged) exchange_in_cluster([] {});
}
