#pragma once

#include "jit/arithmetic.hpp"

namespace shapejit::x86 {

constexpr int64_t kFloatBytes = sizeof(float);

/// Memory seen as a matrix whose rows are held in vectors: a row is a pixel and a column a channel,
/// or both are what they are in a GEMM. Strides count elements.
struct MatrixView {
  int64_t row_stride = 0;
  /// From a column to the next or, if `block` is above 1, from a block of columns to the next.
  int64_t column_stride = 1;
  /// Columns that lie side by side. The last block exists in full, and is written with zeros.
  int64_t block = 1;

  int64_t bytes_to(int64_t row, int64_t column) const {
    return (row * row_stride + column / block * column_stride + column % block) * kFloatBytes;
  }
};

}  // namespace shapejit::x86
