// Fills an operand's lines of a stage from any view of it, so that no matrix of windows ever exists
// in global memory.
//
// Each thread moves units of 4, 8 or 16 bytes at fixed places of the stage. A unit that is
// contiguous in the operand goes by cp.async; any other is put together in a register. Where the
// operand's memory runs along the lines, 8 threads share a line. Where it runs across them, 4 do,
// so that a warp reads 8 neighbours.
#pragma once

#include "templates/cuda/product/tile.cuh"

template <bool kTransposed>
DEVICE bool is_loaded(u32 line, u32 along) {
  return kLoadedQuarters == 4 ||
         (kTransposed ? line % kStepDepth : along) < kLoadedQuarters * kStepDepth / 4;
}

// Several short rows lie in one line.
template <class View>
constexpr Fetch kFetchOf = View::kIsOfImages                                    ? Fetch::plain
                           : known_or(View::kChannels, kMany) <= kStepDepth / 2 ? Fetch::through_l1
                                                                                : Fetch::whole_line;

// kAccess elements along a line are contiguous and aligned.
template <class View, int kLines, bool kTransposed, bool kRunsAlongLines, bool kPermute,
          int kAccess>
class Gather {
 public:
  DEVICE Gather(const Element* operand, const Part& part, Index first_row, u32 padding)
      : base_(operand + offset_of<View>(part)),
        group_(part.group),
        first_row_(first_row),
        padding_(padding) {}

  DEVICE void load(Index step, u32 to, u32 /*line_ends*/) const {
    if constexpr (kAccess * kElementBytes >= 4) {
      for_each_unit<kUnitsPerLine>(0, [&](int /*index*/, u32 line, u32 along) {
        const Source source = locate(step, line, along);
        copy_or_pad<kUnitBytes, !kPadsWithValue, kFetchOf<View>>(
            to + swizzled(line, along * kElementBytes), source.address, source.valid, padding_);
      });
    } else {
      // A generic kernel divides for each element, which is too much code to unroll.
      constexpr int kAtOnce = kGeneric ? 1 : kUnitsPerLine;
#pragma unroll 1
      for (int first = 0; first < kUnitsPerLine; first += kAtOnce)
        assemble<kAtOnce>(step, to, first);
    }
  }

  DEVICE void settle(u32 /*lines*/, u32 /*line_ends*/) const {}

 private:
  static constexpr int kUnitBytes = kAccess * kElementBytes < 4 ? 4 : kAccess * kElementBytes;
  static constexpr int kUnit = kUnitBytes / kElementBytes;
  static constexpr int kThreadsPerLine = kRunsAlongLines ? 8 : 4;
  static constexpr int kUnitsPerLine = kLineBytes / kUnitBytes / kThreadsPerLine;
  static constexpr int kLinesPerPass = kThreads / kThreadsPerLine;
  static constexpr int kPasses = ceil_div(kLines, kLinesPerPass);
  static constexpr bool kPadsWithValue = kQuantized && View::kOverhangs;

  struct Source {
    const Element* address;
    bool valid;
  };

  template <int kUnits>
  DEVICE void assemble(Index step, u32 to, int first) const {
    Vector<kType, kUnit> units[kPasses * kUnits];
    for_each_unit<kUnits>(first, [&](int index, u32 line, u32 along) {
#pragma unroll
      for (int i = 0; i < kUnit; ++i) {
        const Source source = locate(step, line, along + i);
        units[index].set(i, source.valid ? *source.address : padding_);
      }
    });
    for_each_unit<kUnits>(first, [&](int index, u32 line, u32 along) {
      store_shared(to + swizzled(line, along * kElementBytes), units[index].words);
    });
  }

  template <int kUnits, class Visit>
  static DEVICE void for_each_unit(int first, const Visit& visit) {
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        const u32 line = threadIdx.x / kThreadsPerLine + pass * kLinesPerPass;
        if ((pass + 1) * kLinesPerPass > kLines && line >= kLines) continue;
        const u32 along =
            (threadIdx.x % kThreadsPerLine + (first + unit) * kThreadsPerLine) * kUnit;
        if (is_loaded<kTransposed>(line, along)) visit(unit * kPasses + pass, line, along);
      }
    }
  }

  // A thread's rows are the same at every step, so the compiler decodes them once.
  DEVICE Source locate(Index step, u32 line, u32 along) const {
    const Index number = first_row_ + (kTransposed ? line / kStepDepth * kStepDepth + along
                                       : kPermute  ? permuted(line)
                                                   : line);
    const bool exists = known_or(View::kRows, 1) % kLines == 0 && kOutPadding == 0 && !kOverlaps ||
                        number < View::kRows;
    const u32 within = kTransposed ? line % kStepDepth : along;
    if constexpr (View::kIsOfWindows) {
      using Windows = typename View::Windows;
      const Index window = step * kStepDepth + within;
      const Row<Windows> row(window < Windows::kRows ? window : 0);
      const auto tap = Tap<Windows>::at(exists ? number : 0, group_);
      return {base_ + (row.offset + tap.offset),
              exists && window < Windows::kRows && tap.is_in(row)};
    } else {
      const Row<View> row(exists ? number : 0);
      const Tap<View> tap(step, within, group_);
      return {base_ + (row.offset + tap.offset), exists && tap.is_in(row)};
    }
  }

  const Element* base_;
  Index group_, first_row_;
  u32 padding_;
};
