// The parameters of templates/cuda/linear/, and what follows from them.
#pragma once

#include "src/operations/linear/geometry.hpp"
#include "src/targets/gpu/architecture.hpp"

namespace shapejit::linear {

/// What of a problem decides its tilings.
struct Layer : Geometry {
  /// With `varies`, nothing but the counts of blocks and tokens may follow from m.
  Layer(Geometry geometry, int64_t its_alignment, const gpu::Architecture& its_gpu, bool varies);

  int64_t element_bytes() const { return size_of(op.dtype); }
  int64_t line_depth() const { return layout::kLineBytes / element_bytes(); }
  int64_t lines() const { return ceil_div(op.k, line_depth()); }
  /// What 16 columns of the weights take in one line of the reduction, in lines of memory.
  int64_t lines_of_16_columns() const { return is_low_bit() ? op.bits : 16; }
  int64_t packed_matrix_bytes() const {
    return halves() * ceil_div(op.n, 16) * lines() * op.bits * layout::kLineBytes;
  }
  /// The tokens that most matrices have at most.
  int64_t usual_tokens() const;

  int64_t alignment;
  gpu::Architecture gpu;
  bool m_varies;
  int64_t x_access, w_access;  ///< In bytes.
  bool suits_tma;
};

struct Tiling {
  /// Offsets in shared memory, and the sizes of its parts.
  struct Memory {
    int64_t offset_of_w, half_bytes, stage_bytes;
    int64_t scales_offset, scales_bytes, sums_offset, barrier_offset, total;
  };

  int64_t threads() const { return 32 * warps_n * warps_k; }
  int64_t slices() const { return split * warps_k; }
  /// Of each half.
  int64_t bands() const { return (has_tokens_first ? tokens : columns) / 16 / warps_n; }
  int64_t steps(const Layer& layer) const { return ceil_div(layer.lines(), lines); }
  int64_t held_tokens(const Layer& layer) const {
    return uses_wgmma || layer.m_varies ? tokens : std::min(tokens, layer.op.m);
  }
  int64_t stage_groups(const Layer& layer) const {
    return layer.op.group == 0 ? 1 : ceil_div(lines * layer.line_depth(), layer.op.group);
  }
  /// With experts, as many as any routing needs.
  int64_t most_tiles(const Layer& layer) const;
  Memory memory(const Layer& layer) const;
  /// Of a thread that multiplies.
  int64_t registers(const Layer& layer) const;
  bool lends_registers(const Layer& layer) const;
  int64_t producer_threads(const Layer& layer) const {
    return uses_tma && !lends_registers(layer) ? 32 : 128;
  }
  /// Blocks of one SM; 0 if it cannot hold one.
  int64_t resident(const Layer& layer) const;

  bool uses_tma, uses_wgmma;
  int64_t tokens, columns;
  int64_t warps_n, warps_k;
  bool has_tokens_first = false;
  int64_t split = 1, lines = 1, stages = 2;
};

std::vector<Tiling> tilings_of(const Layer& layer);

double seconds_of(const Tiling& tiling, const Layer& layer);

}  // namespace shapejit::linear
