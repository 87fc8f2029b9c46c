// The dot products of a matrix's rows with a few vectors, all contiguous along the reduction.
//
// Lanes run along the reduction, so none is wasted however few the vectors are, and the matrix is
// read once, in several long streams.
#pragma once

#include "jit/arithmetic.hpp"
#include "jit/x86/assembler.hpp"
#include "shapejit/operations.hpp"

namespace shapejit::x86 {

/// Adds to the sums, which are [vector][row].
using DotsFunction = void(const void* vectors, const void* matrix, void* sums);

struct Dots {
  /// The vectors of a tile. With more, it would have too few rows to keep the memory busy.
  static constexpr int tile_vectors(Isa isa, int vectors) {
    return static_cast<int>(even_part(vectors, isa == Isa::avx2 ? 3 : 4));
  }
  static constexpr int tile_rows(Isa isa, int vectors) {
    const int wide = tile_vectors(isa, vectors);
    return std::min(8, (registers_of(isa) - wide - 2) / wide);
  }

  int vectors;
  std::int64_t rows, depth;
  /// From one vector to the next, from one row to the next, and from one vector's sums to the
  /// next's.
  std::int64_t vector_bytes, row_bytes, sums_bytes;
  /// If not 0, each load of the matrix also fetches what lies this far ahead.
  std::int64_t lookahead_bytes = 0;
  /// A tile with few sums reads each row as several streams that lie apart.
  bool splits_rows = false;
  /// Set if the matrix is of halves, which are widened as they are loaded.
  std::optional<DType> halves{};
};

/// Emits a DotsFunction, and returns its offset.
std::size_t emit_dots(Assembler& a, const Dots& dots);

}  // namespace shapejit::x86
