// What a Linear, or a Gemm of halves, is to the CPU.
//
// A work item is a block of rows by a block of columns. It widens its rows of x in scratch, makes
// its sums there, and finishes them.
#pragma once

#include "src/core/formula.hpp"
#include "src/targets/cpu/model.hpp"
#include "src/targets/cpu/partition.hpp"
#include "templates/x86/widening.hpp"

namespace shapejit::linear {

struct Product {
  /// Its rows are x's, or y's columns. Strides count elements.
  struct Factor {
    int64_t bytes_to(int64_t matrix, int64_t row, int64_t term) const {
      return (matrix * matrix_stride + row * row_stride + term * term_stride) * size_of(dtype);
    }

    DType dtype;
    int64_t matrix_stride, row_stride, term_stride;
  };

  int64_t batch() const { return y.extents.n; }
  int64_t m() const { return y.extents.w; }
  int64_t n() const { return y.extents.c; }
  int64_t halves() const { return gate != Activation::none ? 2 : 1; }
  /// Of w.
  int64_t matrices() const { return w.matrix_stride == 0 ? 1 : std::max(batch(), experts); }
  int64_t groups() const { return group != 0 ? ceil_div(k, group) : 1; }

  Factor x, w;
  Images y;  ///< As a gemm's EpilogueOutput.
  int64_t k;
  bool is_packed;
  SharedFormula formula;
  x86::Epilogue epilogue;
  // As in a Linear.
  int64_t experts = 0;
  Activation gate = Activation::none;
  int64_t bits = 0, group = 0;
  bool has_zeros = false;
  std::size_t scales_slot = 0, zeros_slot = 0, offsets_slot = 0;
};

struct Blocking {
  std::string algorithm() const { return uses_dots ? "dots" : "widening"; }
  std::string parameters() const { return fmt::format("block={}x{}", rows.part, columns.part); }
  int64_t items() const {
    return product.batch() * (product.experts > 0 ? 1 : rows.count()) * columns.count();
  }
  cpu::Cycles estimate() const;
  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  Product product;
  x86::VectorType vectors;
  bool uses_dots;  ///< It reads w in place, with lanes along the reduction.
  cpu::Partition rows, columns;
};

Plans plan_product(const Product& product, x86::Isa isa);

}  // namespace shapejit::linear
