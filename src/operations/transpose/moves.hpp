// Every transpose and change of layout, as a few strided copies. Planners start from these.
#pragma once

#include <cstdlib>
#include <vector>

#include "jit/arithmetic.hpp"
#include "shapejit/operations.hpp"

namespace shapejit::transpose {

constexpr std::size_t kMostAxes = 16;

struct MoveAxis {
  /// Orders axes from x's innermost on; one that broadcasts comes last.
  int64_t nearness_in_x() const { return x_stride == 0 ? INT64_MAX : std::abs(x_stride); }

  int64_t extent, x_stride, y_stride;
  int64_t padding =
      0;  ///< Zeros that follow in y, to fill a block. Only y's innermost axis has any.
};

/// Strides and offsets count elements.
struct Move {
  bool is_padded() const { return !axes.empty() && axes.back().padding > 0; }

  /// In y's order, with no neighbours that could be one axis, and none of extent 1 unless padded.
  std::vector<MoveAxis> axes;
  int64_t element_bytes;
  int64_t x_offset = 0, y_offset = 0;
};

/// `perm`, or the reversal that an empty one stands for.
std::vector<int64_t> permutation_of(const Transpose& op);

/// The strides of a dense row-major tensor.
std::vector<int64_t> dense_strides(const std::vector<int64_t>& shape);

/// One move, unless a layout's blocks do not divide the channels.
std::vector<Move> moves_of(const Transpose& op);

/// The same move, with neighbours that stay neighbours joined into elements of up to `most_bytes`,
/// and never more than 16.
Move with_widest_elements(Move move, int64_t most_bytes);

}  // namespace shapejit::transpose
