// A nest whose one reduced loop strides over rows of x, and whose lanes run along them. Each pass
// reads the rows as they lie in memory, and keeps its numbers for every column in the side view.
#pragma once

#include "templates/x86/nest/block.hpp"

namespace shapejit::x86 {

/// The side view has these, each with a float for every column and then up to a whole vector.
enum ColumnPlane : std::uint8_t { kPivots, kFirstSums, kSecondSums, kColumnPlanes };

enum class ColumnPass : std::uint8_t {
  // These join their results with what the planes of sums hold.
  sums,
  maxima,
  moments,       ///< The terms' distances from the pivots, and the squares of those.
  exponentials,  ///< Of the distances.
  /// Takes values through the formula, and to y. For a reduction they are the first sums. For a
  /// normalization they are the second sums times the exponentials, or times the distances less
  /// the first sums.
  results,
};

/// A pass adds up this many rows in registers.
constexpr int64_t kRowsOfAColumnChain = 8;

/// Emits a NestFunction, and returns its offset. The block's last two loops are the columns and the
/// rows, and its others have one turn.
std::size_t emit_columns(Assembler& a, NestBlock block, ColumnPass pass, int64_t plane_floats);

}  // namespace shapejit::x86
