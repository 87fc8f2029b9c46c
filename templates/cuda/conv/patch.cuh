// The tiles of patched.cu, and how the input of one gets to shared memory.
//
// A tile is some positions of a few slices, in one phase. A stage holds the patch that their
// windows span, for one plane of taps and one slab of channels. It has a plane of memory for each
// chunk of 8 channels, with 16 bytes for each pixel. So any 64 neighbouring pixels are an operand
// of wgmma, and a tap is just an offset. With a stride, the pixels of each remainder lie apart.
//
// With kFolds, the taps along the width count as further channels, which suits a layer that has
// few.
#pragma once

#include "templates/cuda/common/operands.cuh"

constexpr int kChunks = kSlab / 8;
constexpr u32 kPatchPixels = kResiduesH * kResiduesW * kTileSlices * kPatchH * kPatchW;
constexpr u32 kPatchBytes = kChunks * kPlanePixels * 16;
constexpr u32 kTapBytes = kSlab * kTileN * kElementBytes;  // Of the weights.

// The weights of one group, phase and tile of columns are a set.
struct FilterSet {
  DEVICE explicit FilterSet(u32 its_number) : number(its_number) {
    first_column = take_digit(its_number, kColumnTiles) * kTileN;
    across = kPhasesW[take_digit(its_number, kPhaseCountW)];
    down = kPhasesH[take_digit(its_number, kPhaseCountH)];
    deep = kPhasesD[take_digit(its_number, kPhaseCountD)];
    group = kGroups > 1 ? its_number : 0;
  }

  DEVICE u32 stages() const { return down.taps * across.taps > 0 ? deep.taps * kSlabs : 0; }

  u32 number;
  Index group, first_column;
  layout::PatchedPhase deep, down, across;
};

struct Tile {
  // Phases differ in their taps, and may have none. So they move on by one with each of a block's
  // turns, which could otherwise all have the same phase.
  static DEVICE u32 set_of(u32 number) {
    constexpr u32 kPhases = kPhaseCountW * kPhaseCountH * kPhaseCountD;
    const u32 set = number % kFilterSets;
    if constexpr (kPhases == 1) return set;
    return (set + (number - set) / gridDim.x % kPhases * kColumnTiles) % kFilterSets;
  }

  DEVICE explicit Tile(u32 number) : set(set_of(number)) {
    number /= kFilterSets;
    w = take_digit(number, kTilesW) * kTileW;
    h = take_digit(number, kTilesH) * kTileH;
    slice = Index(number) * kTileSlices;
  }

  FilterSet set;
  Index slice, h, w;  // Its first position.
};

// A pixel of a patch, and so the position whose window starts there.
struct Position {
  DEVICE Position(const Tile& tile, u32 pixel) {
    w = take_digit(pixel, kPatchW);
    h = take_digit(pixel, kPatchH);
    const int own_slice = take_digit(pixel, kTileSlices);
    is_in_tile = w < kTileW && h < kTileH && pixel == 0;
    residue_w = take_digit(pixel, kResiduesW);
    residue_h = kResiduesH > 1 ? pixel : 0;
    w += tile.w;
    h += tile.h;
    Count slice = tile.slice + own_slice;
    d = take_digit(slice, kGridD);
    image = slice;
    has_image = image * (Y::kDepth * Y::kHeight) < Y::kRows / Y::kWidth;
  }

  Index image, d, h, w;
  int residue_h, residue_w;
  bool is_in_tile, has_image;
};

using Chunk = Vector<kType, 8>;

DEVICE Chunk activated(const Chunk& chunk) {
  if constexpr (kSlope == 1) return chunk;
  float values[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) values[i] = chunk[i] < 0 ? __fmul_rn(chunk[i], kSlope) : chunk[i];
  return Chunk::of(values);
}

// Fills stages. All of kLoaders threads call it alike.
class PatchLoader {
 public:
  static constexpr bool kIsWhole = A::kAccess == 8 && !kFolds;
  static constexpr bool kIsAsync = kIsWhole && kSlope == 1;

  DEVICE PatchLoader(const Operands& op, const Tile& tile, u32 thread)
      : x_(op.a + offset_of<A>({0, tile.set.group})), tile_(tile), thread_(thread) {}

  // Stages must come in order.
  DEVICE void load(u32 stage, u32 to) {
    kKeepsOffsets ? load_at_offsets(stage, to) : locate_and_load(stage, to);
  }

 private:
  static constexpr u32 kUnits = kPatchPixels * kChunks;
  static constexpr int kTurns = ceil_div(kUnits, kLoaders);

  static DEVICE bool has_unit(u32 number) { return number < kUnits; }

  // The slabs of a plane have the same pixels, which take far longer to locate than to copy.
  DEVICE void load_at_offsets(u32 stage, u32 to) {
    constexpr int kKept = kKeepsOffsets ? kTurns : 1;
    const auto unit_of = [&](int turn) { return Unit(min(thread_ + turn * kLoaders, kUnits - 1)); };
    const Index first_channel = stage % kSlabs * kSlab;
    if (first_channel == 0) {
      inside_ = 0;
#pragma unroll
      for (int turn = 0; turn < kKept; ++turn) {
        const Source source = locate(stage, unit_of(turn));
        offsets_[turn] = Index(source.pixel - x_) + source.channel;
        inside_ |= u32{source.is_inside && Count(source.w) < A::kWidth} << turn;
      }
    }
#pragma unroll
    for (int turn = 0; turn < kKept; ++turn) {
      if (turn + 1 == kTurns && !has_unit(thread_ + turn * kLoaders)) break;
      const Unit unit = unit_of(turn);
      const bool has_channel = kChannels % kSlab == 0 || first_channel + unit.chunk * 8 < kChannels;
      copy_async<16>(to + unit.place(), x_ + first_channel + offsets_[turn],
                     (inside_ >> turn & 1) != 0 && has_channel);
    }
  }

  DEVICE void locate_and_load(u32 stage, u32 to) const {
    constexpr int kBatch = ceil_div(kTurns, ceil_div(kTurns, kLoadsInFlight));
#pragma unroll 1
    for (u32 first = thread_; first - thread_ < kUnits; first += kBatch * kLoaders) {
      Chunk held[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        // The threads that are left over read the last unit again, and store nothing.
        const Unit unit(min(first + i * kLoaders, kUnits - 1));
        const Source source = locate(stage, unit);
        const bool exists = source.is_inside && (kFolds || Count(source.w) < A::kWidth) &&
                            (kChannels % kSlab == 0 || source.channel < kChannels);
        if constexpr (kIsAsync) {
          if (has_unit(first + i * kLoaders))
            copy_async<16>(to + unit.place(), source.pixel + source.channel, exists);
        } else if constexpr (kIsWhole) {
          load_or_zero(held[i].words, source.pixel + source.channel, exists);
        } else {
          held[i] = elements_of(source, exists);
        }
      }
#pragma unroll
      for (int i = 0; i < kBatch && !kIsAsync; ++i) {
        if (has_unit(first + i * kLoaders))
          store_shared(to + Unit(first + i * kLoaders).place(), activated(held[i]).words);
      }
    }
  }

  // Neighbouring threads follow x's memory.
  struct Unit {
    static constexpr bool kIsAlongChannels = known_or(A::kStrideC, 0) == 1 && !kFolds;

    DEVICE explicit Unit(u32 number)
        : chunk(kIsAlongChannels ? number % kChunks : number / kPatchPixels),
          pixel(kIsAlongChannels ? number / kChunks : number % kPatchPixels) {}
    DEVICE u32 place() const { return (chunk * kPlanePixels + pixel) * 16; }

    u32 chunk, pixel;
  };

  struct Source {
    const Element* pixel;
    Index w, channel;
    bool is_inside;  // But for its width and its channel.
  };

  DEVICE Source locate(u32 stage, const Unit& unit) const {
    const Position at(tile_, unit.pixel);
    const FilterSet& set = tile_.set;
    const Index d = at.d * kStepD + set.deep.start + Index(stage / kSlabs) * kDilationD;
    const Index h = at.h * kStepH + set.down.start + at.residue_h;
    const Index w = at.w * kStepW + set.across.start + at.residue_w;
    return {x_ + (at.image * A::kStrideN + d * A::kStrideD + h * A::kStrideH + w * A::kStrideW), w,
            Index(stage % kSlabs * kSlab + unit.chunk * 8),
            at.has_image && Count(d) < A::kDepth && Count(h) < A::kHeight};
  }

  static DEVICE Chunk elements_of(const Source& source, bool exists) {
    Chunk chunk;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      Count channel = source.channel + i;
      const bool has_channel = kChannels % 8 == 0 || channel < kChannels;
      const Index across = kFolds ? channel / A::kChannels * kDilationW : 0;
      if constexpr (kFolds) channel %= A::kChannels;
      const bool is_inside =
          exists && has_channel && (!kFolds || Count(source.w + across) < A::kWidth);
      chunk.set(i,
                is_inside ? source.pixel[across * A::kStrideW + Index(channel) * A::kStrideC] : 0);
    }
    return chunk;
  }

  const Element* x_;
  Tile tile_;
  u32 thread_;
  Index offsets_[kKeepsOffsets ? kTurns : 1];
  u32 inside_;  // A bit for each of those.
};
