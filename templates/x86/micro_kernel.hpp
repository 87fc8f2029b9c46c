// The batch-reduce GEMM micro-kernel: C = epilogue(sum over taps of A_tap B_tap).
//
// One emitter serves GEMM (one tap), direct convolution (a tap per filter position) and Winograd's
// products. A register tile is a few rows by a panel of columns. Each step of the reduction loads
// one row of B's panel and broadcasts one lane's worth of A for each row, so A may have any
// strides. The function walks B's panels, and for each of them all the tiles, with every tail cut
// to size.
#pragma once

#include <algorithm>
#include <vector>

#include "jit/x86/assembler.hpp"
#include "templates/x86/epilogue.hpp"
#include "templates/x86/sliding_axis.hpp"

namespace shapejit::x86 {

/// With integers, `extra` is a Requantization. With floats it is unused, unless the MicroKernel has
/// a `border` or `next_b_row_bytes`.
using MicroKernelFunction = void(const void* a, const void* b, void* c, const void* bias,
                                 const void* residual, const void* extra);

struct ClippedScanline {
  int64_t outer_taps;  ///< Those inside the image. A and B are at the first.
  /// The scanlines share the fetching of the next panel. This one's part starts here, counted from
  /// a panel after its B.
  int64_t fetched_from;
};

/// What one lane does at a step.
enum class Multiply : std::uint8_t {
  floats,
  /// Two s16 of A times two of B, added exactly. The 8-bit instruction of AVX2 would saturate.
  word_pairs,
  /// Four u8 of A times four s8 of B, with VNNI.
  byte_quads,
};

/// Elements of A that a step takes from each row.
constexpr int64_t depth_per_step(Multiply multiply) {
  return multiply == Multiply::floats ? 1 : multiply == Multiply::word_pairs ? 2 : 4;
}

/// The most rows of a register tile: the accumulators leave room for B, A and the epilogue.
constexpr int max_tile_rows(Isa isa, int panel_vectors, Multiply multiply = Multiply::floats) {
  const int operands = panel_vectors + (multiply == Multiply::word_pairs ? 2 : 1);
  return (registers_of(isa) - std::max(operands, 4)) / panel_vectors;
}

/// How a row of a panel is held in accumulators. A "folded" one takes half a vector's columns for
/// two steps at once, in its even and odd lanes. That wastes no lanes on a half-empty vector, and
/// halves the broadcasts, which are what a narrow panel waits for.
struct RowLayout {
  RowLayout(const VectorType& vectors, Multiply multiply, int64_t columns, int64_t steps,
            bool may_fold)
      : plain(static_cast<int>(ceil_div(columns, vectors.lanes()))) {
    if (may_fold && multiply == Multiply::floats) {
      // The fewest steps that pay for unfolding, as measured.
      const int halves = static_cast<int>(ceil_div(2 * columns, vectors.lanes()));
      if (halves <= 3 && vectors.isa == Isa::avx512) {
        folded = steps >= (halves == 1 ? 4 : halves == 2 ? 16 : 12) ? halves : 0;
      } else if (halves % 2 == 1 && halves != 3) {
        folded = steps >= (halves == 1 ? 4 : 9) ? 1 : 0;
      }
      plain -= (folded + 1) / 2;
    }
    most_rows = folded > 1 ? (registers_of(vectors.isa) - folded - 2) / folded
                           : max_tile_rows(vectors.isa, plain + folded, multiply);
  }

  int plain;
  int folded = 0;
  int most_rows;
};

struct MicroKernel {
  struct Taps {
    int64_t count;
    int64_t a_bytes;
  };

  Multiply multiply = Multiply::floats;
  /// The rows of A and C come in scanlines, as the pixels of an image do.
  int64_t scanlines = 1;
  int64_t rows;  ///< In each scanline.
  int64_t columns;
  int64_t steps;             ///< Of the reduction, at each tap.
  std::vector<Taps> taps{};  ///< Nested, outermost first. B's rows run on from tap to tap.
  /// If set, the rows are its outputs, and skip the inner taps that lie in the padding. A call then
  /// does one of the scanlines, and `extra` is a ClippedScanline.
  std::optional<SlidingAxis> border{};
  /// Steps take turns at this many sets of sums, if one set is too few to hide the latency of the
  /// multiplications. Only for floats, and there must be registers for them all.
  int sum_sets = 1;

  MatrixView a;
  int64_t a_scanline_bytes = 0;
  /// If not 0, A is packed in strips of this many rows, which `a` describes, `a_strip_bytes` apart.
  int64_t a_strip_rows = 0;
  int64_t a_strip_bytes = 0;
  /// If not 0, each row of A also fetches what lies this far ahead. For an A that streams in place.
  int64_t a_lookahead_bytes = 0;

  int panel_vectors;
  /// One panel, in lanes: a row for each step. If its columns are not contiguous, a panel must be
  /// one vector wide.
  MatrixView b;
  int64_t b_panel_bytes;
  /// Whole vectors can be read from the last panel. With integers, each panel must also be preceded
  /// by a row that holds the sums of its columns.
  bool b_packed = true;
  /// Fetch each next panel while this one is in use. For a packed B that comes from afar.
  bool prefetch_b = false;
  /// It may be fetched in several streams. That pays only if each is pages long, and has no taps.
  bool may_split_next_b = false;
  /// If not 0, each load of B also fetches what lies this far ahead. For a B that streams in place.
  int64_t b_lookahead_bytes = 0;
  /// If not 0, `extra` is where the caller's B has the next panel, in rows this far apart. The
  /// tiles share the work of fetching it.
  int64_t next_b_row_bytes = 0;

  MatrixView c;
  int64_t c_scanline_bytes = 0;
  /// Fetch a tile of C while its sums are made. For a C that comes from afar.
  bool prefetch_c = false;
  /// Fetch what lies this far ahead of the tile instead. For a sum that is too short to hide the
  /// wait.
  int64_t c_lookahead_bytes = 0;
  Epilogue epilogue{};
};

/// Emits a MicroKernelFunction, and returns its offset.
std::size_t emit_micro_kernel(Assembler& a, const MicroKernel& product);

}  // namespace shapejit::x86
