// The three transforms of Winograd's F(m x m, 3 x 3), each for one tile and one vector of channels.
//
// A transform is two passes of a small matrix, along one axis into the stack and then along the
// other. Every pixel is a vector, so nothing is shuffled. The transformed tile is a square of
// "positions", a vector each, `position_stride` elements apart. Images are read and written in
// place; a tile at a border gets its own function, which leaves out the pixels that do not exist.
//
// With stride 2, the outer taps meet only even pixels, and do F(m, 2) on them. The middle tap meets
// the odd pixels, which pass through unchanged as further positions: 2m + 1 products in place of
// 3m.
#pragma once

#include "jit/x86/assembler.hpp"
#include "templates/x86/epilogue.hpp"
#include "templates/x86/sliding_axis.hpp"
#include "templates/x86/winograd_matrices.hpp"

namespace shapejit::x86 {

/// What the borders leave of one axis of a tile.
struct TileCut {
  Range inside;  ///< The image.
  /// The other outputs have their windows wholly in the padding, and so a sum of exactly 0.
  Range reached = inside;

  bool operator==(const TileCut&) const = default;
};

struct TileShape {
  TileCut rows, columns;
  int channels;
};

struct TileMemory {
  MatrixView scanline;  ///< One row of the image, as pixels by channels.
  int64_t scanline_stride;
  int64_t position_stride;
  /// From each row of a tile to one that will soon be needed; 0 fetches nothing.
  int64_t prefetch_bytes = 0;
};

/// `pixels` is the first pixel of the tile that exists.
using InputTransform = void(const void* pixels, void* positions);
using OutputTransform = void(const void* positions, void* pixels, const void* bias,
                             const void* residual);

/// Each returns its function's offset. A filter is transformed like a 3x3 tile of input whose
/// channels are the filters.
std::size_t emit_input_transform(Assembler& a, const Matrix& matrix, int stride,
                                 const TileShape& shape, const TileMemory& memory);
std::size_t emit_output_transform(Assembler& a, const Matrix& matrix, int stride,
                                  const TileShape& shape, const TileMemory& memory,
                                  const Epilogue& epilogue);

/// For a tile that is one strip of pixels, with all its channels.
struct RowMemory {
  MatrixView strip;  ///< As pixels by channels.
  int64_t position_stride;
  int64_t vector_stride;  ///< Among the positions, from one vector of channels to the next.
};

/// The same along one axis. `values` are those of the strip that exist.
std::size_t emit_row_input_transform(Assembler& a, const Matrix& matrix, Range values,
                                     int64_t channels, const RowMemory& memory);
std::size_t emit_row_output_transform(Assembler& a, const Matrix& matrix, int outputs,
                                      int64_t channels, const RowMemory& memory,
                                      const Epilogue& epilogue);

}  // namespace shapejit::x86
