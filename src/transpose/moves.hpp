// Every transpose and change of layout, as a few strided copies. Planners start from these.
#pragma once

#include <vector>

#include "jit/arithmetic.hpp"
#include "shapejit/operations.hpp"

namespace shapejit::transpose {

struct MoveAxis {
  int64_t extent, x_stride, y_stride;
};

struct Move {
  /// In y's order, with none of extent 1 and no neighbours that could be one axis.
  std::vector<MoveAxis> axes;
  int64_t x_offset = 0, y_offset = 0;
  bool zeros = false;  ///< Writes the padding of a blocked layout, and reads nothing of x.
};

/// `perm`, or the reversal that an empty one stands for.
std::vector<int64_t> permutation_of(const Transpose& op);

/// The strides of a dense row-major tensor.
std::vector<int64_t> dense_strides(const std::vector<int64_t>& shape);

/// One move, unless a layout's blocks do not divide the channels.
std::vector<Move> moves_of(const Transpose& op);

}  // namespace shapejit::transpose
