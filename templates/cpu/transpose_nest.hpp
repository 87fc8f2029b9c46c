// The contract between transpose.cpp and its planner.
#pragma once

#include <cstdint>

namespace shapejit {

/// A loop nest that copies x to y. Strides count elements.
///
/// Two axes make up a tile: `along`, on which y's stride is smallest, and `across`, on which x's
/// is. If that is the same axis, `across` is the next one of y. A work item is one tile at one
/// index of the outer axes; tiles along y count fastest.
struct TransposeNest {
  static constexpr int kMostOuterAxes = 16;

  struct Axis {
    std::int64_t extent = 1, x_stride = 0, y_stride = 0;
  };

  Axis along, across;
  std::int64_t tile_along = 1, tile_across = 1;
  std::int64_t outer_rank = 0;
  Axis outer[kMostOuterAxes];  ///< Innermost first.
};

/// Runs the items from `begin` to `end`. The entry point for N-byte elements is transpose_N.
using TransposeFunction = void(const void* x, void* y, std::int64_t begin, std::int64_t end);

}  // namespace shapejit
