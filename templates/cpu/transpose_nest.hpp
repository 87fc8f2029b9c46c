// The contract between transpose_tiles.hpp and its planner.
#pragma once

#include <array>

#include "templates/cpu/axis.hpp"

namespace shapejit {

/// Copies x to y, one tile to a work item. Lists of axes have the innermost first.
struct TransposeNest {
  static constexpr int kMostAxes = 16;
  /// A streamed tile passes through the stack, and stays in L1.
  static constexpr int kBufferBytes = 32 << 10;

  struct Loops {
    std::int64_t rank = 0, count = 1;
    MovedAxis axes[kMostAxes];
  };

  /// One side of a tile, as runs of neighbouring elements.
  struct Runs {
    std::int64_t length = 1;
    Loops starts;
  };

  /// The whole axes, and a tile's length on each. The last tile overlaps its neighbour.
  Loops whole;
  std::int64_t tile[kMostAxes] = {};

  /// A tile is planes of these two axes, as plane.hpp takes them. If it is streamed, their y is the
  /// buffer.
  MovedAxis along, across;
  std::int64_t padding = 0;
  Loops planes;

  /// Where the runs of two streamed tiles meet within a cache line, the tiles overlap by a line, so
  /// that one of them has all of it. Whether they do depends on y's address.
  struct Seam {
    [[gnu::always_inline]] std::int64_t overlap_for(const void* y) const {
      return splits_lines != 0 || reinterpret_cast<std::uintptr_t>(y) % kLineBytes != 0 ? overlap
                                                                                        : 0;
    }

    std::int64_t axis = -1;  ///< In `whole`: the one on which the runs end.
    std::int64_t overlap = 0;
    std::int64_t splits_lines = 0;  ///< Even in a y that starts with one.
  };

  std::int64_t streamed = 0;
  Seam seam;
  Runs x_runs, y_runs;
};

/// Runs the items from `begin` to `end`. The specialized entry point for N-byte elements is
/// transpose_N, and ignores `nest`.
using TransposeFunction = void(const TransposeNest* nest, const void* x, void* y,
                               std::int64_t begin, std::int64_t end);

/// For elements of 1, 2, 4, 8 and 16 bytes. They need AVX2.
extern const std::array<TransposeFunction*, 5> kGenericTransposes;

}  // namespace shapejit
