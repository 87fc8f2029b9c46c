// Some rows of one output plane of an f32 convolution in nchw, depthwise above all.
//
// Lanes run along a row, and x is read where it lies, with masks at its borders. A tile is a few
// rows by a few vectors. For each tap column, every input row is loaded once and goes to all the
// output rows that it touches.
#pragma once

#include "templates/x86/epilogue.hpp"
#include "templates/x86/sliding_axis.hpp"

namespace shapejit::x86 {

/// `x` is at pixel (0, 0) of the first channel, and the weights are [channel][tap column][tap row].
using StencilFunction = void(const void* x, const void* w, void* y, const void* bias,
                             const void* residual);

struct Stencil {
  /// Enough sums to hide a multiplication's latency, and few enough to leave room for the weights.
  static constexpr int64_t most_sums(Isa isa) { return isa == Isa::avx2 ? 8 : 12; }
  int64_t tile_rows(Isa isa) const { return even_part(rows.outputs, most_sums(isa)); }
  int64_t tile_vectors(const VectorType& vectors) const {
    return even_part(ceil_div(columns.outputs, vectors.lanes()),
                     most_sums(vectors.isa) / tile_rows(vectors.isa));
  }

  SlidingAxis rows;
  SlidingAxis columns;  ///< Their stride is 1, 2 or 4.
  int64_t channels;
  int64_t x_row_bytes, x_channel_bytes, y_row_bytes;
  /// Whether to fetch what later tiles will read and write. For images that come from afar.
  bool looks_ahead = false;
  Epilogue epilogue{};
};

/// Emits a StencilFunction, and returns its offset.
std::size_t emit_stencil(Assembler& a, const Stencil& stencil);

}  // namespace shapejit::x86
