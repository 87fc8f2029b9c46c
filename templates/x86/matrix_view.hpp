#pragma once

#include "jit/arithmetic.hpp"

namespace shapejit::x86 {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kCacheLine = 64;

/// Memory seen as a matrix whose rows are held in vectors: a row is a pixel and a column a channel,
/// or both are what they are in a GEMM. Strides count elements.
struct MatrixView {
  int64_t row_stride = 0;
  /// From a column to the next or, if `block` is above 1, from a block of columns to the next.
  int64_t column_stride = 1;
  int64_t block = 1;  ///< Columns that lie side by side.
  int64_t element_bytes = kFloatBytes;
  /// Where in its block column 0 is.
  int64_t phase = 0;
  /// The columns after the last, up to the end of its block, are padding and are written as zeros.
  bool padded = true;

  int64_t bytes_to(int64_t row, int64_t column) const {
    const int64_t place = column + phase;
    return (row * row_stride + place / block * column_stride + place % block - phase) *
           element_bytes;
  }

  /// How many columns exist in memory when `columns` are in use.
  int with_padding(int columns) const {
    return padded ? static_cast<int>(round_up(columns, block)) : columns;
  }
};

}  // namespace shapejit::x86
