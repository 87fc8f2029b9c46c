// The batch-reduce GEMM micro-kernel: C = epilogue(sum over taps of A_tap B_tap), in f32.
//
// One emitter serves GEMM (one tap), direct convolution (a tap per filter position) and Winograd's
// products. A register tile is a few rows by a panel of columns. Each step of the reduction loads
// one row of B's panel and broadcasts one element of A for each row, so A may have any strides. The
// function walks B's panels, and for each of them all the tiles, with every tail cut to size.
#pragma once

#include <vector>

#include "jit/x86/assembler.hpp"
#include "templates/x86/epilogue.hpp"

namespace shapejit::x86 {

using ProductFunction = void(const float* a, const float* b, float* c, const float* bias,
                             const float* residual);

/// Strides count elements.
struct Product {
  struct Taps {
    int64_t count;
    int64_t a_stride;
  };

  /// The rows of A and C come in lines, as the pixels of an image do.
  int64_t lines = 1;
  int64_t rows;  ///< In each line.
  int64_t columns;
  int64_t depth;             ///< Columns of A at each tap.
  std::vector<Taps> taps{};  ///< Nested, outermost first. B's rows run on from tap to tap.

  MatrixView a;
  int64_t a_line_stride = 0;

  int panel_vectors = 2;
  int64_t b_row_stride;
  int64_t b_panel_stride;
  bool b_padded = true;  ///< Whole vectors can be read from the last panel.
  /// Fetch each next panel into L2 while this one is in use. For a packed B that comes from afar.
  bool prefetch_b = false;

  MatrixView c;
  int64_t c_line_stride = 0;
  Epilogue epilogue{};
};

/// The most rows of a register tile: the accumulators leave room for B, A and the epilogue.
constexpr int max_tile_rows(Isa isa, int panel_vectors) {
  return (registers_of(isa) - std::max(panel_vectors + 1, 4)) / panel_vectors;
}

/// Emits a ProductFunction, and returns its offset.
std::size_t emit_product(Assembler& a, const Product& product);

}  // namespace shapejit::x86
