// A product by weights that are widened to f32 in registers: halves, or integers with scales.
//
// A tile is a few rows of x by a panel of two vectors of columns. It is tall, so that each widened
// vector serves many rows. A group of terms has sums of its own, which are scaled as they go to the
// totals. That also keeps every chain of additions short.
#pragma once

#include "jit/arithmetic.hpp"
#include "jit/x86/assembler.hpp"
#include "shapejit/operations.hpp"

namespace shapejit::x86 {

/// How a panel lies in memory. A step has all its columns, for so many terms.
///
/// f32, f16 and 8 bits have the columns in order. A word of bf16 has a column of each vector, the
/// first one's in its low half. A word of 4 bits has 8 terms of one column, the first in its lowest
/// bits. An integer is stored less the middle of its range.
struct NarrowPanel {
  static constexpr int kVectors = 2;

  int64_t columns() const { return int64_t{kVectors} * lanes; }
  int64_t step_terms() const { return bits == 4 ? 8 : 1; }
  int64_t element_bits() const { return bits != 0 ? bits : int64_t{8} * size_of(floats); }
  int64_t bytes_for(int64_t terms) const {
    return round_up(terms, step_terms()) * columns() * element_bits() / 8;
  }

  int lanes;
  int64_t bits;  ///< 0 for floats.
  DType floats;
};

/// Adds to the sums, of which it writes whole vectors. The last two are at the first group's first
/// column.
using WideningFunction = void(const float* x, const void* panel, float* sums, const void* scales,
                              const void* zeros);

struct WideningProduct {
  /// A chain of additions to the totals is then short too.
  static constexpr int64_t kMostTerms = 4096;

  static constexpr int most_rows(Isa isa) { return isa == Isa::avx512 ? 12 : 6; }

  NarrowPanel panel;
  int64_t rows, columns, terms;
  int64_t x_row_bytes, sums_row_bytes;
  /// Of integers: the terms that share a scale, and the elements from one group's scales or zero
  /// points to the next one's.
  int64_t group = 0, group_stride = 0;
  DType scale_type = DType::f32;
  bool has_zeros = false;
};

/// Emits a WideningFunction, and returns its offset.
std::size_t emit_widening_product(Assembler& a, const WideningProduct& product);

}  // namespace shapejit::x86
