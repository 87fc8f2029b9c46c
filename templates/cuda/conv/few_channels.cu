// Convolution on tensor cores where a group has few input channels: stems, and small groups.
//
// An implicit GEMM would fetch each short pixel once for every tap. Here a block copies a patch of
// the image to shared memory once, with the channels of a slab of groups, and its warps read their
// windows from that. A warp has one group, and kBands times 16 of the tile's pixels. The block
// keeps the slab's filters in shared memory, and takes one tile after another.
//
// The filters are the mma's rows and the pixels its columns, so that each fragment comes from one
// load. A group's channels are padded to kGroupBytes. Lane 4g + q takes bytes 8q to 8q + 7 of each
// 32 of the reduction, and the filters are packed to match, in the FragmentOrder of
// templates/layouts.hpp.
//
// The constants come from src/operations/conv2d/cuda/few_channels.cpp.
#include "templates/cuda/common/chains.cuh"
#include "templates/cuda/common/ptx_mma.cuh"
#include "templates/cuda/epilogue/epilogue.cuh"
#include "templates/cuda/epilogue/exchange.cuh"

constexpr int kThreads = 32 * kWarpsM * kSlabGroups;
constexpr int kOctets = 2 * kBands;  // Of a warp's pixels.
// Packing orders the filters so that a thread's are this many neighbours.
constexpr int kRun = kTileN / 8;
using Sums = Sum[kOctets][kRun / 2][4];
constexpr int kWindowBytes = A::kTaps * kGroupBytes;
constexpr int kProducts = ceil_div(kWindowBytes, 32);
constexpr int kFilterBytes = kProducts * 32 * kTileN;  // Of one group.
constexpr u32 kPatchOffset = kSlabGroups * kFilterBytes;
static_assert(kPatchOffset + kPatchH * kPatchW * kPixelBytes <= kExchangeOffset);

// A thread stores its own runs, unless y's stores are narrower than those.
constexpr int kWidth = kExchanges ? smaller(Y::kAccess, 4) : kRun;
using Lanes = Exchange<kTileN, kWidth>;
constexpr int kOwnColumns = kExchanges ? kTileN / Lanes::kLanesPerRow : kRun;

DEVICE int own_column(int i) {
  return kExchanges ? Lanes::column(i / kWidth * Lanes::kPassesDown) + i % kWidth
                    : threadIdx.x % 32 / 4 * kRun + i;
}

// The first output pixel of a tile.
struct Corner {
  DEVICE explicit Corner(u32 tile)
      : image(tile / (kTilesH * kTilesW)),
        h(Index(tile / kTilesW % kTilesH) * kTileH),
        w(Index(tile % kTilesW) * kTileW) {}

  Index image, h, w;
};

DEVICE void load_filters(const Element* filters) {
#pragma unroll 4
  for (u32 first = 0; first < kPatchOffset; first += 16 * kThreads) {
    const u32 byte = first + threadIdx.x * 16;
    if (byte < kPatchOffset)
      copy_async<16>(shared_memory() + byte, filters + byte / kElementBytes, true);
  }
}

DEVICE void load_patch(const Operands& op, const Corner& corner, Index first_group) {
  constexpr bool kAsync = A::kAccess * kElementBytes >= 4;
  constexpr int kUnitBytes = kAsync ? A::kAccess * kElementBytes : smaller(kGroupBytes, 8);
  constexpr int kUnit = kUnitBytes / kElementBytes;
  constexpr u32 kPerGroup = kGroupBytes / kUnitBytes;
  constexpr u32 kPerPixel = kSlabGroups * kPerGroup;
  constexpr u32 kUnits = kPatchH * kPatchW * kPerPixel;
  constexpr int kBatch = smaller(8, ceil_div(kUnits, kThreads));
#pragma unroll 1
  for (u32 first = 0; first < kUnits; first += kBatch * kThreads) {
    Vector<kType, kUnit> units[kBatch];
    u32 places[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      // The threads that are left over repeat the last unit, and do not store it.
      const u32 unit = first + i * kThreads + threadIdx.x;
      const u32 pixel = min(unit, kUnits - 1) / kPerPixel;
      const Index h = corner.h * A::kStepH - A::kPadTop + Index(pixel / kPatchW);
      const Index w = corner.w * A::kStepW - A::kPadLeft + Index(pixel % kPatchW);
      const Index group = first_group + unit % kPerPixel / kPerGroup;
      const int channel = unit % kPerGroup * kUnit;
      const bool inside = Count(h) < A::kHeight && Count(w) < A::kWidth &&
                          (kGroups % kSlabGroups == 0 || group < kGroups);
      const auto source = [&](int c) {
        return op.a + (offset_of<A>({0, group}) + corner.image * A::kStrideN + h * A::kStrideH +
                       w * A::kStrideW + channel_offset<A>(group * A::kGroupChannels + c));
      };
      places[i] =
          shared_memory() + kPatchOffset + pixel * kPixelBytes + unit % kPerPixel * kUnitBytes;
      if constexpr (kAsync) {
        if (unit >= kUnits) break;
        copy_or_pad<kUnitBytes, !kQuantized>(places[i], source(channel),
                                             inside && channel < A::kChannels, op.padding());
      } else {
#pragma unroll
        for (int c = 0; c < kUnit; ++c) {
          units[i].set(c,
                       inside && channel + c < A::kChannels ? *source(channel + c) : op.padding());
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (!kAsync && first + i * kThreads + threadIdx.x < kUnits)
        store_shared(places[i], units[i].words);
    }
  }
}

// One of this warp's pixels. Those past the tile repeat its first.
struct Pixel {
  DEVICE explicit Pixel(u32 index) {
    const u32 number = threadIdx.x / 32 / kSlabGroups * (kBands * 16) + index;
    exists = kTileH * kTileW == kWarpsM * kBands * 16 || number < kTileH * kTileW;
    h = exists ? number / kTileW : 0;
    w = exists ? number % kTileW : 0;
  }

  bool exists;
  u32 h, w;
};

// Reads this lane's two words of a product from a window.
DEVICE void load_window_words(u32 (&words)[2], u32 window, int product) {
  constexpr int kWords = kGroupBytes == 4 ? 1 : 2;
#pragma unroll
  for (int word = 0; word < 2; word += kWords) {
    const u32 within = threadIdx.x % 4 * 8 + word * 4;
    const u32 byte = product * 32 + within;
    const u32 tap = kGroupBytes % 32 == 0 ? product * 32 / kGroupBytes : byte / kGroupBytes;
    const u32 pixel =
        tap / A::kKernelW * A::kDilationH * kPatchW + tap % A::kKernelW * A::kDilationW;
    words[word] = words[word + kWords - 1] = 0;
    if ((product + 1) * 32 <= kWindowBytes || byte < kWindowBytes) {
      load_shared<kWords>(words + word, window + pixel * kPixelBytes + byte - tap * kGroupBytes);
    }
  }
}

DEVICE void multiply(Sums& sums, u32 slab_group) {
  const u32 filters = shared_memory() + slab_group * kFilterBytes + threadIdx.x % 32 * 16;
  const u32 patch = shared_memory() + kPatchOffset + slab_group * kGroupBytes;
  constexpr int kUnroll = kProducts <= 40 ? kProducts : 1;
  constexpr int kProductTerms = 32 / kElementBytes;
  Chains<Sums, kLongestMmaChain, kProducts * kProductTerms> chains;
#pragma unroll kUnroll
  for (int product = 0; product < kProducts; ++product) {
    chains.make_room(sums, kProductTerms);
    const int counted = kUnroll > 1 ? product : unbounded(product);
    u32 windows[kOctets][2];
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      const Pixel pixel(octet * 8 + threadIdx.x % 32 / 4);
      const u32 corner = pixel.h * A::kStepH * kPatchW + pixel.w * A::kStepW;
      load_window_words(windows[octet], patch + corner * kPixelBytes, counted);
#pragma unroll
      for (u32& word : windows[octet]) word = mma_operand(word);
    }
#pragma unroll
    for (int pair = 0; pair < kRun / 2; ++pair) {
      u32 weights[4];
      load_shared<4>(weights, filters + (product * kRun / 2 + pair) * 512);
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet)
        mma_weights_first(sums[octet][pair], weights, windows[octet]);
    }
  }
  chains.collect(sums);
}

DEVICE void finish(const Operands& op, const Corner& corner, Index group, Index first_column,
                   const Sums& sums, const Channel* channels) {
  constexpr int kPasses = kExchanges ? Lanes::kPasses : 2;
  const auto first_own = [](int pass) {
    return kExchanges ? pass / Lanes::kPassesDown * kWidth : 0;
  };
  const Lanes exchange(kExchangeOffset);
  const Quantizer quantize(op.quantization);
#pragma unroll
  for (int octet = 0; octet < kOctets; ++octet) {
    Outputs<kWidth> outputs[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const Pixel pixel(octet * 8 + (kExchanges ? Lanes::row(pass) : threadIdx.x % 4 * 2 + pass));
      const Index h = corner.h + pixel.h;
      const Index w = corner.w + pixel.w;
      const Index column = first_column + own_column(first_own(pass));
      const bool exists = pixel.exists && (Y::kHeight % kTileH == 0 || h < Y::kHeight) &&
                          (known_or(Y::kWidth, 1) % kTileW == 0 || w < Y::kWidth) &&
                          (kGroups % kSlabGroups == 0 || group < kGroups);
      const Index count =
          Y::kChannels % kTileN == 0 && kOutPadding == 0 ? kWidth : columns_left(group, column);
      outputs[pass] = {op, OutputRow::at(corner.image, h, w), group * Y::kChannels + column,
                       exists ? count : 0};
    }
    if constexpr (kExchanges) __syncwarp();
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      Sum run[kRun];
#pragma unroll
      for (int i = 0; i < kRun; ++i) run[i] = sums[octet][i / 2][i % 2 * 2 + odd];
      if constexpr (kExchanges) {
        exchange.put(threadIdx.x % 4 * 2 + odd, threadIdx.x % 32 / 4 * kRun, run);
      } else {
        outputs[odd].store(op, quantize, run, channels);
      }
    }
    if constexpr (kExchanges) {
      __syncwarp();
      Sum taken[kPasses][kWidth];
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) exchange.take(pass, taken[pass]);
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass)
        outputs[pass].store(op, quantize, taken[pass], channels + first_own(pass));
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    KERNEL(const __grid_constant__ Operands op AND_GIVEN) {
  __builtin_assume(threadIdx.x < kThreads);
  constexpr u32 kFilterSets = kSlabs * kColumnTiles;
  const Index filter_set = blockIdx.x % kFilterSets;
  const Index first_group = filter_set % kSlabs * kSlabGroups;
  const Index first_column = filter_set / kSlabs * kTileN;
  const u32 slab_group = threadIdx.x / 32 % kSlabGroups;
  const Index group = first_group + slab_group;

  load_filters(op.b + filter_set * (kPatchOffset / kElementBytes));
  follow_previous_grid();
  u32 tile = blockIdx.x / kFilterSets;
  load_patch(op, Corner(tile), first_group);

  // The sum of each 8-bit filter follows all the filters, in their order.
  const int* filter_sums = reinterpret_cast<const int*>(op.b + Index(kFilterSets) * kPatchOffset) +
                           (filter_set * kSlabGroups + slab_group) * kTileN;
  Channel channels[kOwnColumns];
#pragma unroll
  for (int i = 0; i < kOwnColumns; ++i) {
    channels[i] = FetchedChannel(op, group * Y::kChannels + first_column + own_column(i))
                      .arrived(op, kQuantized ? filter_sums[own_column(i)] : 0);
  }

  while (true) {
    commit_copies();
    wait_for_copies<0>();
    __syncthreads();
    Sums sums = {};
    multiply(sums, slab_group);
    const u32 next = tile + gridDim.x / kFilterSets;
    const bool is_last = next >= kTiles;
    if (is_last) let_next_grid_start();
    // cp.async can fill the next patch during the epilogue. Loads into registers would hold it up.
    constexpr bool kLoadsEarly = A::kAccess * kElementBytes >= 4;
    if (!is_last) __syncthreads();
    if (kLoadsEarly && !is_last) load_patch(op, Corner(next), first_group);
    finish(op, Corner(tile), group, first_column, sums, channels);
    if (is_last) return;
    if (!kLoadsEarly) load_patch(op, Corner(next), first_group);
    tile = next;
  }
}
