// The host's side of templates/cuda/local/local_rows.cu: the ways to cut a layer into blocks.
#pragma once

#include <algorithm>

#include "src/operations/local2d/cuda/tiling.hpp"

namespace shapejit::local2d {

struct RowTiling : WarpGrid {
  int64_t rows_of_turn() const { return warps_d * (tensor_cores ? 8 : 128 / tile_k); }
  int64_t rows() const { return turns * rows_of_turn(); }
  int64_t steps() const { return ceil_div(work.channels * work.taps.h, rows()); }
  int64_t stages() const { return std::min<int64_t>(steps(), 3); }
  int64_t patch_words() const {
    return rows() * (((positions - 1) * work.patch_step + work.taps.w) | 1);
  }
  int64_t shared_bytes() const {
    return 4 * std::max(stages() * tile_n * ((patch_words() + 3) / 8 * 8 + 4),
                        words_of_sums(warps(), tile_n, tile_k));
  }
  int64_t blocks() const {
    return work.groups * work.rows * column_tiles() * filter_tiles() * image_tiles();
  }
  /// Of a lane, in a step.
  int64_t weights() const { return turns * work.taps.w * (tensor_cores ? tile_k / 4 : 4); }
  int64_t registers() const {
    const int64_t sums =
        tensor_cores ? tile_n * tile_k / 16 + tile_n * 3 / 4 + tile_k / 2 : 5 * tile_n;
    return 40 + sums + weights() * (steps() > 1 ? 2 : 1);
  }

  int64_t turns = 1;  ///< How often each warp takes rows in a step.
};

gpu::Demand demand_of(const RowTiling& tiling, const gpu::Architecture& gpu);

}  // namespace shapejit::local2d
