// Convolution of halves for sm_90a, at any rank and transposed too, which reads each pixel from
// memory once for a whole plane of taps. patch.cuh says how.
//
// The rows of a product are the pixels of a patch in order, so those in its margins give sums that
// are dropped. The last warpgroup fills a ring of patches, and its last warp a ring of weights,
// unless they all stay in shared memory. A block takes every gridDim-th tile.
//
// Packed weights are [set][plane][slab][tap][chunk][filter], with 16 bytes of each.
//
// The constants come from src/operations/conv/cuda/patched.cpp.
#define LOOPS_OVER_LONG_FORMULAS
#include "templates/cuda/common/chains.cuh"
#include "templates/cuda/common/ptx_hopper.cuh"
#include "templates/cuda/conv/patch.cuh"
#include "templates/cuda/epilogue/epilogue.cuh"
#include "templates/cuda/product/multiply_wgmma.cuh"
#include "templates/cuda/product/ring.cuh"
#include "templates/cuda/product/scheduler.cuh"

constexpr int kThreads = 128 * kWarpgroups;  // Those that multiply.
constexpr u32 kSlotBytes = kSlotTaps * kTapBytes;

// The last rows of a product run on past their patch, into whatever follows.
struct Patches {
  static constexpr u32 kStages = kPatchStages, kStageBytes = kPatchBytes, kOffset = 256,
                       kBarrierOffset = 0;
};
struct Filters {
  static constexpr u32 kStages = kHoldsWeights ? 1 : kWeightSlots, kStageBytes = kSlotBytes,
                       kOffset = Patches::kOffset + kPatchStages * kPatchBytes,
                       kBarrierOffset = 16 * kPatchStages;
};
static_assert(Filters::kBarrierOffset + 16 * Filters::kStages <= Patches::kOffset);

struct Shape {
  static constexpr int kBands = ::kBands, kWarpColumns = kTileN, kRun = kChunk;
};
using Sums = TileSums<Shape>;

template <class Visit>
DEVICE void for_each_tile(const Visit& visit) {
  for_each_own_tile(kTiles,
                    [&](u32 number, u32 /*turn*/, bool is_last) { visit(Tile(number), is_last); });
}

DEVICE void load_patches(const Operands& op) {
  follow_previous_grid();
  SlotOf<Patches> slot;
  for_each_tile([&](const Tile& tile, bool /*is_last*/) {
    PatchLoader loader(op, tile, threadIdx.x - kThreads);
#pragma unroll 1
    for (u32 stage = 0; stage < tile.set.stages(); ++stage, slot.advance()) {
      // A new mbarrier counts as having finished the phase before its first.
      wait_for_mbarrier(slot.emptied(), slot.parity ^ 1);
      loader.load(unbounded(stage), slot.stage());
      PatchLoader::kIsAsync ? arrive_after_copies(slot.filled()) : arrive(slot.filled());
    }
  });
  if constexpr (PatchLoader::kIsAsync) {
    commit_copies();
    wait_for_copies<0>();
  }
}

DEVICE void load_weights(const Operands& op) {
  SlotOf<Filters> slot;
  const auto load = [&](const u8* from, u32 bytes) {
    arrive_expecting(slot.filled(), bytes);
    copy_bulk(slot.stage(), from, bytes, slot.filled());
  };
  const u8* const packed = reinterpret_cast<const u8*>(op.b);
  if constexpr (kHoldsWeights) {
    load(packed, kFilterSets * kSetBytes);
  } else {
    for_each_tile([&](const Tile& tile, bool /*is_last*/) {
      const FilterSet& set = tile.set;
      const u8* from = packed + Index(set.number) * kSetBytes;
#pragma unroll 1
      for (u32 left = set.stages() * set.down.taps * set.across.taps / kSlotTaps; left > 0;
           --left) {
        wait_for_mbarrier(slot.emptied(), slot.parity ^ 1);
        load(from, kSlotBytes);
        from += kSlotBytes;
        slot.advance();
      }
    });
  }
}

// The matrix descriptor of rows of 16 bytes that follow each other, in units of that size.
// `next_chunk` is from 8 channels to the next.
DEVICE u64 descriptor(u32 units, u32 next_chunk) {
  return u64{8} << 32 | (units + (next_chunk << 16));
}

// From a window's first pixel to a tap, in the units of a descriptor.
DEVICE u32 offset_of_tap(u32 row, u32 column) {
  constexpr u32 kOfAResidue = kTileSlices * kPatchH * kPatchW;
  const u32 down = row * kDilationH;
  const u32 across = column * kDilationW;
  return (down % kStepH * kResiduesW + across % kStepW) * kOfAResidue + down / kStepH * kPatchW +
         across / kStepW;
}

DEVICE void multiply_slot(Sums& sums, u32 pixels, u32 weights, u32 row, u32 first_column) {
  begin_wgmmas();
#pragma unroll
  for (int tap = 0; tap < kSlotTaps; ++tap) {
    const u32 window = pixels + offset_of_tap(row, first_column + tap);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; chunk += 2) {
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        wgmma<false, false, true>(
            sums.values[band],
            descriptor(window + chunk * kPlanePixels + band * kWarpgroups * 64, kPlanePixels),
            descriptor(weights + (tap * kChunks + chunk) * kTileN, kTileN));
      }
    }
  }
  commit_wgmmas();
}

DEVICE void finish(const Operands& op, const Tile& tile, Sums& sums) {
  const FilterSet& set = tile.set;
  const Quantizer quantize(op.quantization);
#pragma unroll
  for (int across = 0; across < kTileN / 32; ++across) {
    Count column = set.first_column + across * 32 + threadIdx.x % 4 * kChunk;
    const bool has_column = kMerged * Y::kChannels % kTileN == 0 || column < kMerged * Y::kChannels;
    const Index merged = kMerged > 1 ? column / Y::kChannels : 0;
    if constexpr (kMerged > 1) column %= Y::kChannels;
    const Index channel = set.group * Y::kChannels + column;
    FetchedChannel fetched[kChunk];
#pragma unroll
    for (int i = 0; i < kChunk; ++i) fetched[i] = FetchedChannel(op, channel + i);
    constexpr int kBatch = kLoadedBytesPerOutput <= 2 && kBands > 1 ? 4 : 2;
#pragma unroll
    for (int first = 0; first < 2 * kBands; first += kBatch) {
      Outputs<kChunk> outputs[kBatch];
#pragma unroll
      for (int row = first; row < first + kBatch; ++row) {
        const Position at(tile, row / 2 * kWarpgroups * 64 + threadIdx.x / 32 * 16 + row % 2 * 8 +
                                    threadIdx.x % 32 / 4);
        const Index d = at.d * kOutStepD + set.deep.first_output;
        const Index h = at.h * kOutStepH + set.down.first_output;
        const Index w = at.w * kOutStepW + set.across.first_output + merged;
        const bool exists = has_column && at.is_in_tile && at.has_image && d < Y::kDepth &&
                            h < Y::kHeight && Count(w) < Y::kWidth;
        const Index count = Y::kChannels % kChunk == 0 ? kChunk : Y::kChannels - Index(column);
        outputs[row - first] = {op, OutputRow::at(at.image, h, w, d), channel, exists ? count : 0};
      }
      Channel channels[kChunk];
#pragma unroll
      for (int i = 0; i < kChunk; ++i) channels[i] = fetched[i].arrived(op);
#pragma unroll
      for (int row = first; row < first + kBatch; ++row) {
        Sum own[kChunk];
        sums.read_chunk(across * 2 * kBands + row, own);
        outputs[row - first].store(op, quantize, own, channels);
      }
    }
  }
}

DEVICE void consume(const Operands& op) {
  const auto units_of = [](u32 address) { return (address & 0x3FFFF) / 16; };
  // The shuffle tells the compiler that the warpgroup is the same across the warp.
  const u32 first_pixel = __shfl_sync(~0U, threadIdx.x / 128, 0) * 64;
  follow_previous_grid();
  SlotOf<Patches> patch;
  SlotOf<Filters> slot;
  if constexpr (kHoldsWeights) wait_for_mbarrier(slot.filled(), 0);
  for_each_tile([&](const Tile& tile, bool is_last) {
    const FilterSet& set = tile.set;
    Sums sums;
    Chains<Sums, kLongestMmaChain, kMostTerms> chains;
    // The mbarriers that free what the wgmmas in flight read; 0 for none.
    u32 patch_in_use = 0, slot_in_use = 0;
    const auto free_all = [&] {
      if (threadIdx.x % 32 == 0 && patch_in_use != 0) arrive(patch_in_use - 1);
      if (threadIdx.x % 32 == 0 && !kHoldsWeights && slot_in_use != 0) arrive(slot_in_use - 1);
      patch_in_use = 0;
    };
    u32 held = units_of(slot.stage()) + set.number * u32(kHoldsWeights ? kSetBytes / 16 : 0);
    pin(sums);
#pragma unroll 1
    for (u32 stage = 0; stage < set.stages(); ++stage, patch.advance()) {
      wait_for_mbarrier(patch.filled(), patch.parity);
      fence_async_proxy();
#pragma unroll 1
      for (u32 row = 0; row < set.down.taps; ++row) {
#pragma unroll 1
        for (u32 column = 0; column < set.across.taps; column += kSlotTaps) {
          make_room_for_wgmmas(chains, sums, kSlotTaps * kSlab);
          if constexpr (!kHoldsWeights) wait_for_mbarrier(slot.filled(), slot.parity);
          multiply_slot(sums, units_of(patch.stage()) + first_pixel,
                        kHoldsWeights ? held : units_of(slot.stage()), row, column);
          wait_for_wgmmas<1>();
          free_all();
          slot_in_use = slot.emptied() + 1;
          held += kSlotBytes / 16;
          if constexpr (!kHoldsWeights) slot.advance();
        }
      }
      patch_in_use = patch.emptied() + 1;
    }
    wait_for_wgmmas<0>();
    pin(sums);
    free_all();
    if (is_last) let_next_grid_start();
    chains.collect(sums);
    finish(op, tile, sums);
  });
}

extern "C" __global__ void __launch_bounds__(kThreads + 128, kBlocksPerSm)
    KERNEL(const __grid_constant__ Operands op AND_GIVEN) {
  if (threadIdx.x == kThreads) {
#pragma unroll
    for (u32 index = 0; index < Patches::kStages; ++index) {
      init_mbarrier(SlotOf<Patches>{index}.filled(), kLoaders);
      init_mbarrier(SlotOf<Patches>{index}.emptied(), kThreads / 32);
    }
#pragma unroll
    for (u32 index = 0; index < Filters::kStages; ++index) {
      init_mbarrier(SlotOf<Filters>{index}.filled(), 1);
      init_mbarrier(SlotOf<Filters>{index}.emptied(), kThreads / 32);
    }
    fence_async_proxy();
  }
  __syncthreads();
  const u32 warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (warp < kThreads / 32) {
    if constexpr (kLendsRegisters) take_registers<224>();
    consume(op);
  } else {
    if constexpr (kLendsRegisters) give_up_registers<56>();
    if (warp == kThreads / 32 + 3 && is_elected()) load_weights(op);
    __syncwarp();
    if (warp < (kThreads + kLoaders) / 32) load_patches(op);
  }
}

// A thread packs 8 channels of one filter. B has the caller's weights with all the layer's taps.
extern "C" __global__ void shapejit_pack_b(const Element* weights, u8* packed) {
  const u64 unit = u64{blockIdx.x} * blockDim.x + threadIdx.x;
  if (packed == nullptr || unit >= u64{kFilterSets} * (kSetBytes / 16)) return;
  const FilterSet set(unit / (kSetBytes / 16));
  u32 number = unit % (kSetBytes / 16);
  const Count column = set.first_column + permuted(take_digit(number, kTileN));
  const Index chunk = take_digit(number, kChunks);
  const Index across = take_digit(number, max(set.across.taps, 1));
  const Index down = take_digit(number, max(set.down.taps, 1));
  const Index first_channel = take_digit(number, kSlabs) * kSlab + chunk * 8;
  const auto tap = [](const layout::PatchedPhase& phase, Index j) {
    return phase.first_tap + j * phase.tap_step;
  };
  const bool exists = number * kSlabs < set.stages() && column < kMerged * Y::kChannels;
  weights += offset_of<B>({0, set.group}) + Index(column % Y::kChannels) * B::kStrideN +
             tap(set.deep, number) * B::kStrideD + tap(set.down, down) * B::kStrideH +
             (tap(set.across, across) + Index(column / Y::kChannels)) * B::kStrideW;
  Chunk values;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const Index channel = first_channel + i;
    values.set(
        i,
        exists && channel < kChannels
            ? weights[channel / B::kChannels * B::kStrideW + channel % B::kChannels * B::kStrideC]
            : 0);
  }
  values.store(packed + unit * 16);
}
