// A GEMM or an implicit GEMM for sm_90a, in which TMA loads the operands and wgmma multiplies them.
//
// One thread of an extra warp keeps a ring of stages full, and the other warps empty it. A block
// takes every gridDim-th tile, so the next tile's loads overlap this one's epilogue. With
// kSplit > 1 it has only its part of one tile's reduction. With kPairs the two blocks of a cluster
// go in step, and multicast an operand to each other.
//
// The constants and the tensor maps come from src/targets/gpu/tiled.cpp.
#include "templates/cuda/product/finish.cuh"
#include "templates/cuda/product/multiply_wgmma.cuh"
#include "templates/cuda/product/scheduler.cuh"

template <class Visit>
DEVICE void for_each_tile(const Visit& visit) {
  if constexpr (kSplit > 1) {
    visit(Tile(blockIdx.x / kSplit), 0, true);
  } else {
    const u32 tiles = u32(kSamples) * kSlices * kGroups * kRowTiles * kColumnTiles;
    for_each_own_tile(
        tiles, [&](u32 number, u32 turn, bool is_last) { visit(Tile(number), turn, is_last); });
  }
}

// Of a box of so many lines, which the two blocks of a pair each load half of.
template <bool kMulticast>
DEVICE int first_own_line(int lines) {
  return kMulticast ? blockIdx.x % 2 * (lines / 2) : 0;
}

// One tap of the windows from this one on.
template <class View, bool kMulticast>
DEVICE void copy_tap(u32 to, const TensorMap& map, const Part& part, const Row<View>& row,
                     const Tap<View>& tap, u32 barrier) {
  const int4 corner{int(part.group * View::kChannels + tap.channel), int(row.left), int(row.top),
                    int(part.sample + row.image)};
  if constexpr (View::kIsOfVolumes) {
    copy_deep_windows<kMulticast>(to, map, corner, row.front, tap.across, tap.down, tap.deep,
                                  barrier);
  } else {
    copy_windows<kMulticast>(to, map, corner, tap.across, tap.down, barrier);
  }
}

// A matrix's map has an axis of extent 1 in place of one with stride 0.
template <class View, int kLines, bool kTransposed, bool kMulticast>
DEVICE void copy_matrix(u32 to, const TensorMap& map, const Part& part, int first_row, int step,
                        u32 barrier) {
  const int group = View::kGroupStride != 0 ? part.group : 0;
  const int sample = View::kSampleStride != 0 ? part.sample : 0;
  const int skipped = first_own_line<kMulticast>(kTransposed ? kStepDepth : kLines);
  if constexpr (View::kIsOfWindows) {
    using Windows = typename View::Windows;
    const Row<Windows> row(step * kStepDepth);
#pragma unroll
    for (int line = 0; line < kLines; line += kStepDepth) {
      // Lines past the last tap may hold anything.
      const auto tap = Tap<Windows>::at(min(Index(first_row + line), View::kRows - kStepDepth), 0);
      copy_tap<Windows, false>(to + line * kLineBytes, map, part, row, tap, barrier);
    }
  } else if constexpr (kTransposed) {
#pragma unroll
    for (int line = 0; line < kLines; line += kStepDepth) {
      copy_box<kMulticast>(to + (line + skipped) * kLineBytes, map,
                           {first_row + line, step * kStepDepth + skipped, group, sample}, barrier);
    }
  } else {
    copy_box<kMulticast>(to + skipped * kLineBytes, map,
                         {step * kStepDepth, first_row + skipped, group, sample}, barrier);
  }
}

// Loads a tile's A, step after step.
class RowLoader {
 public:
  DEVICE RowLoader(const Tile& tile, Index step)
      : tile_(tile), row_(first_window(tile)), tap_(step, 0, 0) {}

  DEVICE void load(const TensorMap& map, Index step, Slot slot) {
    if constexpr (kWindowedA) {
      copy_tap<A, kMulticastsA>(slot.stage() + first_own_line<kMulticastsA>(kTileM) * kLineBytes,
                                map, tile_.part, row_, tap_, slot.filled());
      const bool ends_tap = tap_.channel == kTapDepth - kStepDepth;
      const bool ends_row = ends_tap && tap_.across == (A::kKernelW - 1) * A::kDilationW;
      tap_.channel = ends_tap ? 0 : tap_.channel + kStepDepth;
      tap_.across = ends_row ? 0 : tap_.across + (ends_tap ? A::kDilationW : 0);
      tap_.down += ends_row ? A::kDilationH : 0;
      if constexpr (A::kKernelD > 1) {
        const bool ends_plane = tap_.down == A::kTaps / A::kKernelD / A::kKernelW * A::kDilationH;
        tap_.down = ends_plane ? 0 : tap_.down;
        tap_.deep += ends_plane ? A::kDilationD : 0;
      }
    } else {
      copy_matrix<A, kTileM, kTransposedA, kMulticastsA>(slot.stage(), map, tile_.part,
                                                         tile_.first_row, step, slot.filled());
    }
  }

 private:
  // A pair may have lines wholly past the last row, but a run of windows must start at a real one.
  static DEVICE Index first_window(const Tile& tile) {
    const Index row = tile.first_row + first_own_line<kMulticastsA>(kTileM);
    return kPairs ? min(row, Index(A::kRows - 1)) : row;
  }

  Tile tile_;
  Row<A> row_;
  Tap<A> tap_;
};

DEVICE void load_b(const Operands& op, const TensorMap& map, const Tile& tile, Index step,
                   Slot slot) {
  const u32 to = slot.stage() + kBytesOfA;
  arrive_expecting(slot.filled(), kLoadedRows * kLineBytes + kBytesOfB);
  if constexpr (kPacked) {
    const int skipped = first_own_line<kMulticastsB>(kTileN);
    copy_bulk<kMulticastsB>(to + skipped * kLineBytes,
                            packed_lines(op, tile.part, step, tile.first_column + skipped),
                            kBytesOfB / kPairedRows, slot.filled());
  } else {
    copy_matrix<B, kTileN, kTransposedB, kMulticastsB>(to, map, tile.part, tile.first_column, step,
                                                       slot.filled());
  }
}

DEVICE void produce(const Operands& op, const TensorMap& a_map, const TensorMap& b_map) {
  constexpr int kShortestShare = kSteps - (kSplit * kSlices - 1) * kBlockSteps;
  constexpr int kEarlySteps = kPacked ? smaller(kStages, kShortestShare) : 0;
  prefetch_map(a_map);
  if constexpr (!kPacked) prefetch_map(b_map);
  Slot slot;
  for_each_tile([&](const Tile& tile, u32 turn, bool /*is_last*/) {
    const Index first_step = tile.first_step;
    RowLoader rows(tile, first_step);
    int step = 0;
    if (turn == 0) {
#pragma unroll
      for (u32 i = 0; int(i) < kEarlySteps; ++i) load_b(op, b_map, tile, first_step + i, Slot{i});
      follow_previous_grid();
#pragma unroll
      for (; step < kEarlySteps; ++step, slot.advance()) rows.load(a_map, first_step + step, slot);
    }
#pragma unroll 1
    for (; step < int(tile.steps); ++step, slot.advance()) {
      // A new mbarrier counts as having finished the phase before its first.
      wait_for_mbarrier(slot.emptied(), slot.parity ^ 1);
      load_b(op, b_map, tile, first_step + step, slot);
      rows.load(a_map, first_step + step, slot);
    }
  });
  // A block must outlive the other's arrivals at its barriers.
  if constexpr (kPairs) {
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage, slot.advance())
      wait_for_mbarrier(slot.emptied(), slot.parity ^ 1);
  }
}

// TMA pads with zeros, where 8-bit types need their zero point. Two threads share a line.
DEVICE void pad_with_zero_point(const Operands& op, const Tile& tile, Index step, u32 stage) {
  if (op.quantization.x_zero == 0) return;
  const Tap<A> tap(step, 0, 0);
#pragma unroll
  for (int band = 0; band < kBands; ++band) {
    const u32 half_line = band * kThreads + threadIdx.x;
    const Row<A> row(tile.first_row + half_line / 2);
    if (in_image<A>(row.top + tap.down, row.left + tap.across)) continue;
#pragma unroll
    for (u32 byte = 0; byte < kLineBytes / 2; byte += 16) {
      store_shared(stage + half_line * kLineBytes / 2 + byte,
                   Vector<kS32, 4>::filled(op.padding()).words);
    }
  }
  fence_async_proxy();
  sync_first_threads<kThreads>();
}

// Both producers of a pair fill each stage, so both must hear that a warp has done with it.
DEVICE void free_stage(u32 emptied) {
  const u32 lane = threadIdx.x % 32;
  if constexpr (kPairs) {
    if (lane < 2) arrive_at_peer(lane, emptied);
  } else {
    if (lane == 0) arrive(emptied);
  }
}

DEVICE void consume(const Operands& op) {
  const WgmmaMultiplier<Shape> multiply(shared_memory(), shared_memory() + kBytesOfA);
  follow_previous_grid();
  Slot slot;
  for_each_tile([&](const Tile& tile, u32 turn, bool is_last) {
    TileChannels channels(op, tile);
    Accumulators sums;
    TileChains chains;
    pin(sums);
    u32 in_use = 0;  // The mbarrier that frees the stage of the wgmmas in flight.
#pragma unroll 1
    for (u32 step = 0; step < tile.steps; ++step, slot.advance()) {
      make_room_for_wgmmas(chains, sums, kStepDepth);
      wait_for_mbarrier(slot.filled(), slot.parity);
      if constexpr (kQuantized && A::kOverhangs) {
        pad_with_zero_point(op, tile, tile.first_step + step, slot.stage());
      }
      multiply.start<kLoadedQuarters>(sums, slot.index * (kStageBytes / 16));
      channels.observe(op, slot.stage());
      wait_for_wgmmas<1>();
      if (step > 0) free_stage(in_use);
      in_use = slot.emptied();
    }
    wait_for_wgmmas<0>();
    pin(sums);
    free_stage(in_use);
    if (is_last) let_next_grid_start();
    chains.collect(sums);
    finish(op, tile, channels, sums, turn);
  });
}

// The producer has no sums to send. PTX would let it exit instead, but compute-sanitizer hangs
// unless every warp meets each of finish_cluster_sums' barriers.
DEVICE void pass_cluster_barriers() {
  if constexpr (kSplit > 1) {
    __syncwarp();
    if constexpr (kInboxTakesStages) announce_to_cluster();
    wait_for_cluster();
    announce_to_cluster();
    wait_for_cluster();
  }
}

extern "C" __global__ void CLUSTER __launch_bounds__(kThreads + (kLendsRegisters ? 128 : 32),
                                                     kBlocksPerSm)
    KERNEL(const __grid_constant__ Operands op AND_GIVEN, const __grid_constant__ TensorMap a_map,
           const __grid_constant__ TensorMap b_map) {
  if (threadIdx.x == kThreads) {
#pragma unroll
    for (u32 index = 0; index < kStages; ++index) {
      init_mbarrier(Slot{index}.filled(), 1);
      init_mbarrier(Slot{index}.emptied(), kPairs ? 2 * kWarps : kWarps);
    }
    fence_async_proxy();
  }
  if constexpr (kPairs) {
    __syncwarp();
    publish_to_cluster();
    wait_for_cluster();
  } else {
    __syncthreads();
  }
  open_inbox_at_start();
  const u32 warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (warp < kWarps) {
    if constexpr (kLendsRegisters) take_registers<layout::consumer_registers(kThreads)>();
    consume(op);
  } else {
    if constexpr (kLendsRegisters) give_up_registers<layout::producer_registers(kThreads)>();
    if ((!kLendsRegisters || warp == kWarps) && is_elected()) produce(op, a_map, b_map);
    pass_cluster_barriers();
  }
}
