#pragma once

#include <optional>
#include <vector>

#include "src/core/formula.hpp"

namespace shapejit::gemm {

/// A batch of matrices as the product sees them, that is, after any transposition.
struct Matrices {
  Matrices(int64_t row_count, int64_t column_count, bool transposed, std::optional<int64_t> ld,
           int64_t batch_count, std::optional<int64_t> stride)
      : rows(row_count),
        columns(column_count),
        batch(batch_count),
        dense_leading(transposed ? rows : columns),
        stored_rows(transposed ? columns : rows),
        leading(stored_rows > 1 ? ld.value_or(dense_leading) : dense_leading),
        row_stride(transposed ? 1 : leading),
        column_stride(transposed ? leading : 1),
        batch_stride(batch > 1 ? stride.value_or(stored_rows * ld.value_or(dense_leading))
                               : dense_batch_stride()) {}

  int64_t dense_batch_stride() const { return stored_rows * leading; }
  /// A broadcast operand has one matrix.
  int64_t distinct() const { return batch_stride == 0 ? 1 : batch; }
  Matrices transposed() const {
    Matrices other = *this;
    std::swap(other.rows, other.columns);
    std::swap(other.row_stride, other.column_stride);
    return other;
  }
  int64_t offset(int64_t matrix, int64_t row, int64_t column) const {
    return matrix * batch_stride + row * row_stride + column * column_stride;
  }
  std::vector<Axis> axes() const {
    return {{batch, batch_stride}, {rows, row_stride}, {columns, column_stride}};
  }

  int64_t rows, columns, batch;
  int64_t dense_leading;
  int64_t stored_rows;
  int64_t leading;
  int64_t row_stride, column_stride, batch_stride;
};

struct Geometry {
  explicit Geometry(const Gemm& problem, SharedFormula its_formula = {})
      : gemm(problem),
        formula(std::move(its_formula)),
        a(problem.m, problem.k, problem.ta, problem.lda, problem.batch, problem.stride_a),
        b(problem.k, problem.n, problem.tb, problem.ldb, problem.batch, problem.stride_b),
        c(problem.m, problem.n, false, problem.ldc, problem.batch, problem.stride_c) {}

  /// The same product as c' = b' a', so that vectors run along what were the rows. Its `gemm`
  /// has m and n exchanged, and is otherwise as given, so take strides from the matrices.
  Geometry swapped() const {
    Geometry other = *this;
    std::swap(other.gemm.m, other.gemm.n);
    other.a = b.transposed();
    other.b = a.transposed();
    other.c = c.transposed();
    other.is_swapped = !is_swapped;
    return other;
  }
  std::size_t input_of_a() const { return is_swapped ? 1 : 0; }
  std::size_t input_of_b() const { return 1 - input_of_a(); }

  /// The caller's c, as an EpilogueOutput has it.
  Images c_as_images() const {
    const Matrices given = is_swapped ? c.transposed() : c;
    return {{given.batch, given.columns, 1, given.rows},
            Layout::nhwc,
            Nchw{given.batch_stride, given.column_stride, 0, given.row_stride}};
  }

  Gemm gemm;
  SharedFormula formula;
  Matrices a, b, c;
  bool is_swapped = false;
};

}  // namespace shapejit::gemm
