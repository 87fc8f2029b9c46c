// One output row of an f32 convolution whose groups fit inside a vector, depthwise above all.
//
// Each lane is an output channel, and its inputs are in the same vector: in its own lane if
// depthwise, and else brought there by a shuffle for each channel of the group. A tile is a run of
// pixels. For each tap row, every input pixel is loaded once and goes to all the outputs that it
// touches. Tiles at the left and right borders have their own code, without the taps in the
// padding.
#pragma once

#include "templates/x86/epilogue.hpp"
#include "templates/x86/sliding_axis.hpp"

namespace shapejit::x86 {

/// `x` and `w` are at the first tap row inside the image; x at pixel 0.
using LanewiseFunction = void(const void* x, const void* w, void* y, const void* bias,
                              const void* residual);

struct LanewiseRow {
  int64_t channels;
  int group;  ///< Channels in a group: 1, 2, 4 or 8.
  SlidingAxis columns;
  int64_t tap_rows;  ///< Those inside the image.

  MatrixView x, y;
  int64_t x_tap_row_bytes;
  /// Weights are [vector][tap row][channel of the group][tap column][lane].
  int64_t w_vector_bytes;
  Epilogue epilogue;
  /// If not 0, a tile fetches what a later one will write, and read of so many last tap rows. For
  /// whole pixels that adjoin, and come from memory.
  int64_t fetched_rows = 0;
  /// Of a volume: the slices inside it, each with those tap rows.
  struct {
    int64_t count = 1, x_bytes = 0, w_bytes = 0;
  } tap_slices{};
};

/// Emits a LanewiseFunction, and returns its offset.
std::size_t emit_lanewise_row(Assembler& a, const LanewiseRow& row);

}  // namespace shapejit::x86
