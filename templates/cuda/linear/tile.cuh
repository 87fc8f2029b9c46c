// A linear layer's tiles, and the stages that hold their operands.
//
// The weights are the tensor cores' first factor, so a few tokens waste little. A warp takes 16 of
// y's columns in each of kBands bands, by all of the tile's tokens. With a gate, the first half of
// its bands are the gate's, and the others have the same columns of the second half of w.
// tokens_first.cuh has the other way round.
#pragma once

#include "templates/cuda/common/ptx_hopper.cuh"
#include "templates/cuda/nest/views.cuh"
#include "templates/cuda/product/ring.cuh"

constexpr int kWarps = kWarpsN * kWarpsK;
constexpr int kThreads = 32 * kWarps;
constexpr int kBandsOfAHalf = kBands / kHalves;
constexpr int kLineDepth = kLineBytes / kElementBytes;
constexpr bool kIsFp8 = kElementBytes == 1;
constexpr bool kIsLowBit = kBits != 0;
constexpr bool kScalesAtEnd = kIsFp8 && kGroup == 0;

// Several blocks or warps share a tile's reduction. Such a block has only one tile.
constexpr int kSlices = kSplit * kWarpsK;
// The warps that finish some columns together.
constexpr int kTeamWarps = USES_WGMMA ? 4 : kWarpsN;

using Slot = SlotOf<Ring>;

DEVICE u32 own_lane() {
  return threadIdx.x % 32;
}

// The shuffle tells the compiler that it is the same across the warp.
DEVICE u32 own_warp() {
  return __shfl_sync(~0U, threadIdx.x / 32, 0);
}

// The first of a warp's columns in a band, counted within the tile.
DEVICE u32 column_of(u32 warp, int band) {
  const u32 across = warp % kWarpsN;
  return 16 * ((across / kTeamWarps * kBandsOfAHalf + band % kBandsOfAHalf) * kTeamWarps +
               across % kTeamWarps);
}

DEVICE constexpr int half_of(int band) {
  return band / kBandsOfAHalf;
}

// A warp's lines of a stage.
constexpr int kOwnLines = kLines / kWarpsK;

DEVICE u32 first_line_of(u32 warp) {
  return kWarpsK == 1 ? 0 : warp / kWarpsN * kOwnLines;
}

// Where 16 bytes of a box are, which has kPlanes planes of kLines lines.
template <class Box>
DEVICE u32 place_in(u32 plane, u32 line, u32 byte) {
  return swizzled(plane * Box::kLines + line, byte);
}

DEVICE u32 weights_in(Slot slot, int half) {
  return slot.stage() + Ring::kOffsetOfW + half * Ring::kHalfBytes;
}

// Scales and zero points lie apart from the stages, which are aligned to 1 KB.
DEVICE u32 scales_of(Slot slot) {
  return shared_memory() + Ring::kScalesOffset + slot.index * Ring::kScalesBytes;
}

// fp8's are x's as [line][token], and then the weights' as [half][line][block].
constexpr u32 kScaleBlocks = ceil_div(kTileColumns, 128);

DEVICE u32 place_of_x_scale(u32 line, u32 token) {
  return 4 * (line * kTokens + token);
}

DEVICE u32 place_of_w_scale(u32 half, u32 line, u32 block) {
  return 4 * (kLines * kTokens + (half * kLines + line) * kScaleBlocks + block);
}

// Every thread of a cluster comes here once. The first barrier says that all blocks have started.
template <class Send>
DEVICE void exchange_in_cluster(const Send& send) {
  __syncwarp();
  wait_for_cluster();
  send();
  __syncwarp();
  publish_to_cluster();
  wait_for_cluster();
}

template <class Element>
DEVICE const Element* operand(const Arguments& op, int view) {
  return static_cast<const Element*>(op.views[view]);
}

struct Tile {
  // These two are for fp8 whose scales serve the whole reduction. They count from the tile's
  // corner.
  DEVICE float x_scale(const Arguments& op, u32 token) const {
    return operand<float>(op, kXScalesView)[1LL * (first_token + token) * XScales::kTokenStride];
  }
  DEVICE float w_scale(const Arguments& op, int half, u32 column) const {
    const u32 filter = half * kN + min(first_column + column, kN - 1U);
    return operand<float>(
        op, kWScalesView)[expert * WScales::kExpertStride + filter * WScales::kColumnStride];
  }

  int expert, first_token, tokens, first_column;
  int first_step, steps;
};

// Finds tiles by their numbers. All of a warp's lanes call it together.
class Schedule {
 public:
  // Calls visit(tile) for each of this block's.
  template <class Visit>
  DEVICE void for_each_tile(const Arguments& op, const Visit& visit) {
    Tile tile;
#pragma unroll 1
    for (u32 number = blockIdx.x / kSplit; find(op, number, tile); number += gridDim.x / kSplit) {
      visit(tile);
      if constexpr (kSlices > 1) break;
    }
  }

  // The numbers must not fall from one call to the next.
  DEVICE bool find(const Arguments& op, u32 number, Tile& tile) {
    int begin = 0, end = kM;
    tile.expert = 0;
    if constexpr (kExperts > 0) {
      u32 reaching;
      while ((reaching = __ballot_sync(~0U, number / kColumnTiles < tiles_through_)) == 0) {
        if (first_expert_ + 32 > kExperts) return false;
        take_next_experts(op);
      }
      const int lane = __ffs(reaching) - 1;
      tile.expert = first_expert_ + lane;
      begin = __shfl_sync(~0U, begin_, lane);
      end = __shfl_sync(~0U, end_, lane);
      number -= (__shfl_sync(~0U, tiles_through_, lane) - tiles_for(end - begin)) * kColumnTiles;
    } else if (number / kColumnTiles >= tiles_for(end)) {
      return false;
    }
    // Blocks that run at the same time share their weights, and their tokens stay in L2.
    constexpr u32 kTogether = 2048 / kTokens;
    const u32 above = number / kColumnTiles / kTogether * kTogether;
    const u32 height = min(kTogether, tiles_for(end - begin) - above);
    number -= above * kColumnTiles;
    tile.first_token = begin + (above + number % height) * kTokens;
    tile.tokens = min(kTokens, end - tile.first_token);
    tile.first_column = number / height * kTileColumns;
    const u32 rank = blockIdx.x % kSplit;
    tile.first_step = rank * kSteps / kSplit;
    tile.steps = (rank + 1) * kSteps / kSplit - tile.first_step;
    // The tokens after the last expert's get sums of zero.
    if (kExperts > 0 && tile.expert == kExperts) tile.expert = tile.steps = 0;
    return true;
  }

 private:
  static constexpr u32 kColumnTiles = ceil_div(kN, kTileColumns);

  static DEVICE u32 tiles_for(u32 tokens) { return (tokens + kTokens - 1) / kTokens; }

  // An offset below an earlier one counts as that one, so no offsets lead outside x or y.
  DEVICE void take_next_experts(const Arguments& op) {
    first_expert_ += 32;
    const int expert = first_expert_ + own_lane();
    const int last_end = __shfl_sync(~0U, end_, 31);
    const u32 earlier_tiles = __shfl_sync(~0U, tiles_through_, 31);
    end_ = kM;
    if (expert < kExperts) end_ = max(last_end, min(end_, operand<int>(op, kOffsetsView)[expert]));
#pragma unroll
    for (int apart = 1; apart < 32; apart *= 2) end_ = max(end_, __shfl_up_sync(~0U, end_, apart));
    begin_ = __shfl_up_sync(~0U, end_, 1);
    if (own_lane() == 0) begin_ = last_end;
    tiles_through_ = tiles_for(end_ - begin_);
#pragma unroll
    for (int apart = 1; apart < 32; apart *= 2) {
      const u32 before = __shfl_up_sync(~0U, tiles_through_, apart);
      if (own_lane() >= apart) tiles_through_ += before;
    }
    tiles_through_ += earlier_tiles;
  }

  // Each lane has one expert: its tokens, and the tiles of tokens up to and including its own.
  int first_expert_ = -32;
  int begin_ = 0, end_ = 0;
  u32 tiles_through_ = 0;
};
