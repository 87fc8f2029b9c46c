// Keeps the ring full: with TMA from one warp, or else with cp.async from four.
//
// x and the weights are boxes of swizzled lines. A box of rows has a line for each row, and a plane
// for each 128 bytes of the reduction. Packed weights have a plane for each 16 columns.
#pragma once

#include "templates/cuda/linear/tile.cuh"

constexpr int kCopyingThreads = USES_TMA ? 32 : 128;
constexpr bool kCopiesScales = kIsLowBit || (kIsFp8 && kGroup != 0);
constexpr bool kCopiesByThread = kCopiesScales || !USES_TMA;
// Copies that are too short for cp.async are plain stores, which need an arrival of their own.
constexpr bool kStores = (!USES_TMA && smaller(BoxOfX::kAccess, BoxOfW::kAccess) < 4) ||
                         (kIsLowBit && kScalesAccess * (kHasZeros ? 1 : 2) < 4);
constexpr int kArrivals = USES_TMA + kCopyingThreads * (kCopiesByThread + kStores);

DEVICE u32 copying_thread() {
  return threadIdx.x - kThreads;
}

struct Corner {
  int line, plane, matrix;

  // A map of one plane spans the whole row, which may then end within a line.
  template <class Box>
  DEVICE int4 in_map() const {
    if constexpr (Box::kPlanes == 1 && Box::kPlaneStride == kLineBytes)
      return {plane * kLineBytes, line, 0, matrix};
    return {0, line, plane, matrix};
  }
};

DEVICE Corner corner_of_x(const Tile& tile, int step) {
  return {tile.first_token, step * kLines, 0};
}

DEVICE Corner corner_of_w(const Tile& tile, int step, int half) {
  if constexpr (kIsLowBit)
    return {step * BoxOfW::kLines, half * ceil_div(kN, 16) + tile.first_column / 16, tile.expert};
  return {half * kN + tile.first_column, step * kLines, tile.expert};
}

template <class Box>
DEVICE void gather_box(const Arguments& op, u32 to, const Corner& corner, int lines) {
  constexpr u32 kRuns = kLineBytes / Box::kAccess;
  const u8* const matrix = operand<u8>(op, Box::kView) + corner.matrix * Box::kMatrixStride;
  copy_to_shared<Box::kAccess, Box::kPlanes * Box::kLines * kRuns, kCopyingThreads>(
      copying_thread(), [&](u32 number) {
        const u32 run = unbounded(number);
        const u32 byte = run % kRuns * Box::kAccess;
        const u32 line = run / kRuns % Box::kLines;
        const u32 plane = run / kRuns / Box::kLines;
        const long long along = (corner.plane + plane) * Box::kPlaneStride + byte;
        return Transfer{to + place_in<Box>(plane, line, byte),
                        matrix + (corner.line + line) * Box::kLineStride + along,
                        corner.line + line < lines && along < Box::kSpan};
      });
}

// Before the previous grid has ended, a scale may only be brought to L2.
template <bool kPrefetches, int kBytes, u32 kCount, class Locate>
DEVICE void copy_or_prefetch(const Locate& locate) {
  if constexpr (kPrefetches) {
    for (u32 run = copying_thread(); run < kCount; run += kCopyingThreads) {
      if (const Transfer own = locate(unbounded(run)); own.valid) prefetch_line(own.from);
    }
  } else {
    copy_to_shared<kBytes, kCount, kCopyingThreads>(copying_thread(), [&](u32 run) {
      return locate(kCount > 16 * kCopyingThreads ? unbounded(run) : run);
    });
  }
}

// Scales or zero points of low-bit weights, as [half][group][column].
template <bool kPrefetches, class Element>
DEVICE void copy_by_group(const Element* all, u32 to, const Tile& tile, int step) {
  constexpr u32 kRuns = kTileColumns / kScalesAccess;
  constexpr int kBytes = kScalesAccess * sizeof(Element);
  copy_or_prefetch<kPrefetches, kBytes, kHalves * kStageGroups * kRuns>([&](u32 run) {
    const u32 column = tile.first_column + run % kRuns * kScalesAccess;
    const u32 group =
        kGroup == 0 ? 0
                    : u32(step) * kLines * kLineDepth / max(kGroup, 1) + run / kRuns % kStageGroups;
    const u32 half = run / kRuns / kStageGroups;
    return Transfer{to + run * kBytes,
                    all + tile.expert * WScales::kExpertStride + group * WScales::kGroupStride +
                        half * kN + column,
                    column < kN && group < kGroups};
  });
}

template <bool kPrefetches>
DEVICE void copy_block_scales(const Arguments& op, u32 to, const Tile& tile, int step) {
  copy_or_prefetch<kPrefetches, 4, kLines * kTokens>([&](u32 run) {
    const u32 token = run % kTokens;
    const u32 group = step * kLines + run / kTokens;
    return Transfer{to + place_of_x_scale(0, run),
                    operand<float>(op, kXScalesView) +
                        1LL * (tile.first_token + token) * XScales::kTokenStride +
                        group * XScales::kGroupStride,
                    token < tile.tokens && group < kGroups};
  });
  copy_or_prefetch<kPrefetches, 4, kHalves * kLines * kScaleBlocks>([&](u32 run) {
    const u32 column = tile.first_column + run % kScaleBlocks * 128;
    const u32 group = step * kLines + run / kScaleBlocks % kLines;
    const u32 block = (run / kScaleBlocks / kLines * kN + column) / 128;
    return Transfer{to + place_of_w_scale(0, 0, run),
                    operand<float>(op, kWScalesView) + tile.expert * WScales::kExpertStride +
                        group * WScales::kGroupStride + block * WScales::kColumnStride,
                    column < kN && group < kGroups};
  });
}

template <bool kPrefetches>
DEVICE void copy_scales(const Arguments& op, const Tile& tile, int step, Slot slot) {
  if constexpr (kIsLowBit) {
    copy_by_group<kPrefetches>(operand<u16>(op, kWScalesView), scales_of(slot), tile, step);
    if constexpr (kHasZeros) {
      copy_by_group<kPrefetches>(operand<u8>(op, kZerosView),
                                 scales_of(slot) + 2 * kHalves * kStageGroups * kTileColumns, tile,
                                 step);
    }
  } else if constexpr (kCopiesScales) {
    copy_block_scales<kPrefetches>(op, scales_of(slot), tile, step);
  }
}

#if USES_TMA

struct Maps {
  const TensorMap& x;
  const TensorMap& w;
};

DEVICE void request_weights(const Maps& maps, const Tile& tile, int step, Slot slot) {
  constexpr int kLinesOfX = BoxOfX::kPlanes * BoxOfX::kLines;
  arrive_expecting(slot.filled(),
                   (kLinesOfX + kHalves * BoxOfW::kPlanes * BoxOfW::kLines) * kLineBytes);
#pragma unroll
  for (int half = 0; half < kHalves; ++half) {
    copy_box<false>(weights_in(slot, half), maps.w, corner_of_w(tile, step, half).in_map<BoxOfW>(),
                    slot.filled());
  }
}

// While the previous grid still runs. Returns how many stages have been asked for their weights.
DEVICE int start_early(const Arguments& op, const Maps& maps) {
  if (is_elected()) prefetch_map(maps.x), prefetch_map(maps.w);
  Tile tile;
  if (kExperts > 0 || !Schedule().find(op, blockIdx.x / kSplit, tile)) return 0;
  const int steps = min(tile.steps, Ring::kStages);
#pragma unroll 1
  for (u32 i = 0; i < steps; ++i) {
    const int step = tile.first_step + i;
    if (is_elected()) {
      if constexpr (kIsLowBit) request_weights(maps, tile, step, Slot{i});
      for (int half = 0; !kIsLowBit && half < kHalves; ++half)
        prefetch_box(maps.w, corner_of_w(tile, step, half).in_map<BoxOfW>());
    }
    copy_scales<true>(op, tile, step, Slot{i});
  }
  return kIsLowBit ? steps : 0;
}

DEVICE void copy_factors(const Arguments& /*op*/, const Maps& maps, const Tile& tile, int step,
                         Slot slot, bool has_weights) {
  if (!is_elected()) return;
  if (!has_weights) request_weights(maps, tile, step, slot);
  copy_box<false>(slot.stage(), maps.x, corner_of_x(tile, step).in_map<BoxOfX>(), slot.filled());
}

#else

struct Maps {};

DEVICE int start_early(const Arguments& /*op*/, const Maps& /*maps*/) {
  return 0;
}

DEVICE void copy_factors(const Arguments& op, const Maps& /*maps*/, const Tile& tile, int step,
                         Slot slot, bool /*has_weights*/) {
  gather_box<BoxOfX>(op, slot.stage(), corner_of_x(tile, step), tile.first_token + tile.tokens);
#pragma unroll
  for (int half = 0; half < kHalves; ++half)
    gather_box<BoxOfW>(op, weights_in(slot, half), corner_of_w(tile, step, half), kLinesOfW);
}

#endif

DEVICE void produce(const Arguments& op, const Maps& maps) {
  int early_steps = start_early(op, maps);
  wait_for_previous_grid();
  if constexpr (kIsOneWave) let_next_grid_start();
  Slot slot;
  Schedule().for_each_tile(op, [&](const Tile& tile) {
#pragma unroll 1
    for (int step = tile.first_step; step < tile.first_step + tile.steps; ++step, slot.advance()) {
      // A new mbarrier counts as having finished the phase before its first.
      wait_for_mbarrier(slot.emptied(), slot.parity ^ 1);
      copy_factors(op, maps, tile, step, slot, early_steps > 0);
      early_steps = max(early_steps - 1, 0);
      copy_scales<false>(op, tile, step, slot);
      if constexpr (kCopiesByThread) arrive_after_copies(slot.filled());
      if constexpr (kStores) arrive(slot.filled());
    }
  });
  let_next_grid_start();
  commit_copies();
  wait_for_copies<0>();
}
