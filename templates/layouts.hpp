// What the host and CUDA kernels must agree on. NVRTC compiles this file too, so it includes
// nothing there, and neither side has a copy to keep in step.
#pragma once

#ifdef __CUDACC__
#define SHAPEJIT_SHARED __device__ __forceinline__ constexpr
#else
#include <cstdint>
#define SHAPEJIT_SHARED constexpr
#endif

namespace shapejit::layout {

#ifdef __CUDACC__
using int64_t = long long;
#else
using std::int64_t;
#endif

/// An element type as one number, made of its row in src/core/types.hpp. An integer has no
/// exponent.
SHAPEJIT_SHARED int format_of(int bits, int exponent_bits, bool is_signed) {
  return bits << 8 | exponent_bits << 1 | (is_signed ? 1 : 0);
}
SHAPEJIT_SHARED int bits_in(int format) {
  return format >> 8;
}
SHAPEJIT_SHARED bool is_integer(int format) {
  return (format & 0xFE) == 0;
}

// The arguments of a product's kernel.

constexpr int kMostFormulaOperands = 8;
constexpr int kMostFormulaCalls = 64;

struct Quantization {
  float x_scale;
  int x_zero;
  const float* w_scale;
  float r_scale;
  int r_zero;
  float y_scale;
  int y_zero;
};

template <class Factor, class Bias, class Out>
struct Arguments {
  const Factor* a;
  const Factor* b;
  const Bias* bias;
  const Out* residual;
  Out* y;
  Quantization quantization;
  const void* formula_operands[kMostFormulaOperands];
};

/// A formula as data, for a generic kernel. It follows the Arguments. Its values are numbered: the
/// sum, the operands, the result of each call, and from kFirstNumber on the numbers.
struct Script {
  static constexpr int kFirstResult = 1 + kMostFormulaOperands;
  static constexpr int kFirstNumber = kFirstResult + kMostFormulaCalls;

  struct Operand {
    int64_t stride_n, stride_c, stride_h, stride_w;
    int block, format;
  };
  struct Call {
    unsigned char function;  ///< Its index in templates/expression/functions.cpp.
    unsigned char arguments[3];
  };

  int result;  ///< 0, the sum, if there is no formula.
  int operand_count, call_count;
  Operand operands[kMostFormulaOperands];
  Call calls[kMostFormulaCalls];
  float numbers[2 * kMostFormulaCalls + 1];
};

// Nests, as templates/nest.hpp describes them.

/// How a nest makes its values. The last three give one for each term, and not for each row of
/// terms.
enum class NestKind : unsigned char { copy, sum, max, layer, rms, softmax };

SHAPEJIT_SHARED bool normalizes(NestKind kind) {
  return kind == NestKind::layer || kind == NestKind::rms || kind == NestKind::softmax;
}

/// The address of each view.
/// Those of a nest, and three for a product's scales and offsets.
constexpr int kLaunchViews = 3 + kMostFormulaOperands + 3;

struct NestArguments {
  const void* views[kLaunchViews];
};

// Tiled products. templates/cuda/product/lines.cuh describes their lines.

/// Products take the reduction in steps of one line, which is that of shared memory's swizzle.
constexpr int kLineBytes = 128;

/// Where a byte of a line is, among eight or more lines.
SHAPEJIT_SHARED unsigned swizzled(unsigned line, unsigned byte) {
  return line * kLineBytes + (byte ^ (line % 8 * 16));
}

/// Where B's lines are permuted, a thread's sums from four 8-column products are 8 neighbouring
/// columns: line 8j + 2q + e holds column 8q + 2j + e, and the other way round.
SHAPEJIT_SHARED unsigned permuted(unsigned line) {
  return (line & ~0b11110U) | (line & 0b110U) << 2 | (line & 0b11000U) >> 2;
}

/// How a stage is multiplied. All but the last are gathered_product.cu, whose threads load their
/// own stages; `streamed` is streamed_product.cu, with TMA and wgmma. `fma` has B transposed in
/// shared memory, and `fma_rows` as it is. `mma64` takes f32 through the f64 tensor cores.
enum class Method : unsigned char { fma, fma_rows, mma64, mma, wgmma, streamed };

SHAPEJIT_SHARED bool uses_fma(Method method) {
  return method == Method::fma || method == Method::fma_rows;
}
SHAPEJIT_SHARED bool uses_wgmma(Method method) {
  return method == Method::wgmma || method == Method::streamed;
}
SHAPEJIT_SHARED bool multiplies_strict_f32(Method method) {
  return uses_fma(method) || method == Method::mma64;
}

/// How a streamed block with 256 or 384 consumers may share out all of a multiprocessor's
/// registers.
SHAPEJIT_SHARED int consumer_registers(int consumers) {
  return consumers == 256 ? 232 : 160;
}
SHAPEJIT_SHARED int producer_registers(int consumers) {
  return consumers == 256 ? 40 : 32;
}

/// What a warp needs to exchange 8 rows of sums (templates/cuda/epilogue/exchange.cuh).
SHAPEJIT_SHARED int64_t exchange_bytes(int64_t columns) {
  return 8 * (columns + 4) * 4;
}

/// A block's shared memory holds the ring of stages, the inbox of a split reduction unless that
/// takes the ring's place, two sets of the tile's channels, and two mbarriers for each stage. Then
/// come the ends of each stage's realigned lines, and each warp's room for its outputs.
struct TileMemory {
  /// One chunk of eight sums for each lane of a warp.
  static constexpr int kInboxSlotBytes = 32 * 8 * 4;

  SHAPEJIT_SHARED int64_t stage_bytes() const { return (tile_m + tile_n) * kLineBytes; }
  SHAPEJIT_SHARED int64_t ring_bytes() const { return stages * stage_bytes(); }
  SHAPEJIT_SHARED int64_t inbox_bytes() const {
    const int64_t slots = tile_m * tile_n * 4 / kInboxSlotBytes;
    return split > 1 ? (slots + split - 1) / split * split * kInboxSlotBytes : 0;
  }
  /// An inbox of its own saves a barrier, and a large one would cost stages. racecheck reports
  /// another block's store where cp.async has written, whatever lies between.
  SHAPEJIT_SHARED bool inbox_takes_ring() const {
    return method == Method::streamed && inbox_bytes() > 20 << 10;
  }
  SHAPEJIT_SHARED int64_t channels_offset() const {
    if (!inbox_takes_ring()) return ring_bytes() + inbox_bytes();
    return ring_bytes() > inbox_bytes() ? ring_bytes() : inbox_bytes();
  }
  SHAPEJIT_SHARED int64_t inbox_offset() const { return channels_offset() - inbox_bytes(); }
  /// A bias, a scale and the formula's operands of each column.
  SHAPEJIT_SHARED int64_t channel_set_bytes() const { return tile_n * 4 * (2 + channel_operands); }
  SHAPEJIT_SHARED int64_t barriers_offset() const {
    return channels_offset() + 2 * channel_set_bytes();
  }
  SHAPEJIT_SHARED int64_t line_ends_offset() const { return barriers_offset() + 16 * stages; }
  SHAPEJIT_SHARED int64_t warp_rooms_offset() const {
    return line_ends_offset() + stages * realigned_lines * 16;
  }
  SHAPEJIT_SHARED int64_t bytes() const { return warp_rooms_offset() + warp_rooms_bytes; }

  Method method;
  int64_t tile_m, tile_n, stages, split, channel_operands, realigned_lines, warp_rooms_bytes;
};

/// Of attention's blocks: the ring of queries, that of keys and values, and their mbarriers. A
/// stage has the lines of one step of its tokens, and then those of the next.
struct AttentionMemory {
  SHAPEJIT_SHARED int64_t query_bytes() const { return tile_rows * steps * kLineBytes; }
  SHAPEJIT_SHARED int64_t key_bytes() const { return tile_keys * steps * kLineBytes; }
  SHAPEJIT_SHARED int64_t keys_offset() const { return query_stages * query_bytes(); }
  SHAPEJIT_SHARED int64_t barriers_offset() const { return keys_offset() + stages * key_bytes(); }
  SHAPEJIT_SHARED int64_t bytes() const { return barriers_offset() + 16 * (query_stages + stages); }

  int64_t tile_rows, tile_keys, steps, query_stages, stages;
};

// Packed operands. An operand has some parts, a part some filters, and a filter a weight at each of
// some positions. Each order gives the byte of a weight, and that of an 8-bit filter's s32 sum. The
// run_bytes() from a multiple of that many in a filter stay together.

/// A view's struct derives from it, and hides those of its members that are not so.
struct PlainView {
  /// Of a matrix that is the transpose of some windows: their view.
  using Windows = void;
  static constexpr bool kIsOfWindows = false, kIsOfVolumes = false;
  static constexpr int kDepth = 1, kGridD = 1, kKernelD = 1, kStepD = 1, kDilationD = 1,
                       kPadFront = 0, kStrideD = 0;
};

/// One phase along one axis of templates/cuda/conv/patched.cu. Its tap j is the layer's
/// first_tap + j * tap_step.
struct PatchedPhase {
  int first_output, start, taps, first_tap, tap_step;
};

/// What a packing kernel reads. Strides count elements, and all that is past the extents is zero.
struct PackSource {
  int64_t origin, sample_stride, group_stride, filter_stride, channel_stride, row_stride,
      column_stride, plane_stride, run_stride;
  int64_t groups, filters;
  /// Each of the source's filters may be several, which start this many rows and columns into it.
  unsigned starts_h, starts_w;
  unsigned filter_run;  ///< So many filters are filter_stride apart, and such runs run_stride.
  unsigned kernel_d, kernel_h, kernel_w, channels;
  unsigned tap_depth;  ///< The positions that each tap has for its channels.
  /// The extents of the packed form.
  unsigned parts;
  int64_t packed_groups, packed_filters, positions;
  int64_t block_positions;  ///< What one block takes of each of its filters.
  bool rounds_to_tf32;
};

constexpr int kPackFilters = 32;  ///< Of a block.
constexpr int kPackThreads = 256;

/// [part][step][line], and after each part the sums. It does not depend on the tile, so every
/// product of the same weights can share it. Strict f32 is `transposed`.
struct LineOrder {
  static constexpr bool kHasSums = true;
  SHAPEJIT_SHARED static int run_bytes(bool is_strict_f32) { return is_strict_f32 ? 4 : 16; }

  SHAPEJIT_SHARED int64_t place(int64_t part, int64_t filter, int64_t byte) const {
    const auto column = static_cast<unsigned>(filter & 31);
    const auto within = static_cast<unsigned>(byte & (kLineBytes - 1));
    return part * part_bytes + (byte / kLineBytes * lines + filter - column) * kLineBytes +
           (transposed ? swizzled(within / 4, column * 4) : swizzled(permuted(column), within));
  }
  SHAPEJIT_SHARED int64_t place_of_sum(int64_t part, int64_t filter) const {
    return part * part_bytes + steps * lines * kLineBytes + 4 * filter;
  }

  int64_t lines, steps, part_bytes;
  bool transposed;
};

/// For few_channels.cu: [tile of filters][group][product of 32 bytes][16 filters][lane], and then
/// all the sums in the same order.
struct FragmentOrder {
  static constexpr bool kHasSums = true;
  SHAPEJIT_SHARED static int run_bytes(bool /*is_strict_f32*/) { return 4; }

  SHAPEJIT_SHARED int64_t place(int64_t group, int64_t filter, int64_t byte) const {
    const int run = tile_n / 8;
    const int column = static_cast<int>(filter) % tile_n;
    const int64_t lane = int64_t{column / run} * 4 + byte % 32 / 8;
    const int64_t word = byte % 8 / 4 * 2 + column % 2;
    return set_of(group, filter) * set_bytes +
           ((byte / 32 * run / 2 + column % run / 2) * 32 + lane) * 16 + word * 4 + byte % 4;
  }
  SHAPEJIT_SHARED int64_t place_of_sum(int64_t group, int64_t filter) const {
    return sets * set_bytes +
           (set_of(group, filter) * tile_n + static_cast<int>(filter) % tile_n) * 4;
  }
  SHAPEJIT_SHARED int64_t set_of(int64_t group, int64_t filter) const {
    return static_cast<int>(filter) / tile_n * groups + group;
  }

  int64_t groups, sets, set_bytes;
  int tile_n;
};

/// [part][position][filter]. For channelwise.cu the filters of all groups are one part.
struct FiltersLastOrder {
  static constexpr bool kHasSums = false;
  SHAPEJIT_SHARED static int run_bytes(bool /*is_strict_f32*/) { return 1; }

  SHAPEJIT_SHARED int64_t place(int64_t part, int64_t filter, int64_t byte) const {
    return part * part_bytes + byte * filters + filter * element_bytes;
  }

  int64_t filters, element_bytes, part_bytes = 0;
};

/// Dense rows, each a "filter": a gemm's A, or the weights of thin_product.cu.
struct RowOrder {
  static constexpr bool kHasSums = false;
  SHAPEJIT_SHARED static int run_bytes(bool /*is_strict_f32*/) { return 16; }

  SHAPEJIT_SHARED int64_t place(int64_t part, int64_t row, int64_t byte) const {
    return (part * rows + row) * row_bytes + byte;
  }

  int64_t rows, row_bytes;
};

}  // namespace shapejit::layout
