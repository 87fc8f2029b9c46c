// The host's side of templates/cuda/local/local_stages.cuh: the ways to cut a layer into blocks.
#pragma once

#include <string>
#include <vector>

#include "src/operations/local2d/geometry.hpp"
#include "src/targets/gpu/cost_model.hpp"

namespace shapejit::local2d {

/// A pass as its kernel sees it. For the input's gradient, channels and filters have swapped.
struct Work {
  explicit Work(const Geometry& geometry);

  Pass pass;
  int64_t element_bytes;
  int64_t groups, images, channels, filters;
  Size2d taps;
  int64_t rows, columns;  ///< Of positions, and the columns in each phase.
  int64_t phases = 1;
  int64_t patch_step = 1;  ///< In a patch, from one position's window to the next.
  int64_t pixel_step = 1;  ///< In the image, from one column of a patch to the next.
};

/// The least power of two from `least` to `most` that covers the extent, and the two below it.
std::vector<int64_t> tile_sides(int64_t extent, int64_t least, int64_t most);

/// What local_finish.cuh needs of shared memory.
constexpr int64_t words_of_sums(int64_t warps, int64_t tile_n, int64_t tile_k) {
  return warps * ((tile_k * (tile_n | 1)) | 1);
}

/// How any of the templates shares out the outputs: a warp has tile_n images by tile_k filters.
struct WarpGrid {
  int64_t warps() const { return positions * warps_d; }
  int64_t threads() const { return 32 * warps(); }
  int64_t image_tiles() const { return ceil_div(work.images, tile_n); }
  int64_t filter_tiles() const { return ceil_div(work.filters, tile_k); }
  int64_t column_tiles() const { return ceil_div(work.columns, positions); }

  Work work;
  bool tensor_cores;
  int64_t tile_n, tile_k;
  int64_t positions = 1;
  int64_t warps_d = 1;  ///< Warps that share a position's sum.
  int64_t resident = 0;
};

struct Tiling : WarpGrid {
  int64_t launched_threads() const { return threads() + 32 * loader_warps; }
  int64_t depth() const { return chunk_c * chunk_taps.h * chunk_taps.w; }
  int64_t padded_depth() const;
  int64_t patch_pixels() const;
  int64_t pixel_bytes() const;
  int64_t filter_row_bytes() const;
  int64_t stage_bytes() const;
  int64_t shared_bytes() const;

  int64_t chunks() const;
  int64_t steps() const { return work.pass == Pass::backward_weights ? image_tiles() : chunks(); }
  int64_t blocks() const;
  int64_t registers() const;
  std::string algorithm() const;
  std::string parameters() const;

  int64_t loader_warps = 0;
  int64_t chunk_c = 1;
  Size2d chunk_taps = 1;
  int64_t stages = 1;
};

std::vector<Tiling> candidate_tilings(const Work& work, const gpu::Architecture& gpu);

/// The same for every layer of a pass.
Tiling generic_tiling(Work work);

/// `access` is how many weights move at once.
gpu::Demand demand_of(const Tiling& tiling, int64_t access, const gpu::Architecture& gpu);

}  // namespace shapejit::local2d
