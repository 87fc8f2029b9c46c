// The host's side of templates/cuda/product/tile.cuh: the ways to cut a product into tiles.
#pragma once

#include <string>
#include <vector>

#include "src/targets/gpu/cost_model.hpp"

namespace shapejit::gpu {

using layout::Method;

constexpr std::string_view algorithm_of(Method method) {
  switch (method) {
    case Method::fma:
      return "fma";
    case Method::fma_rows:
      return "fma_rows";
    case Method::mma64:
      return "mma64";
    case Method::mma:
      return "mma";
    case Method::wgmma:
      return "wgmma";
    case Method::streamed:
      return "tma";
  }
  return {};
}

/// How an operand gets to its lines of a stage.
struct Loading {
  bool transposed = false;
  int64_t access = 1;       ///< Elements at a time, if it is gathered.
  bool along_lines = true;  ///< Whether its memory runs that way, and not across them.
};

struct Tiling {
  int64_t threads() const { return 32 * warps_m * warps_n; }
  int64_t launched_threads() const {
    return threads() + (method != Method::streamed ? 0 : lends_registers ? 128 : 32);
  }
  int64_t block_steps() const { return steps / split; }
  int64_t shared_bytes() const {
    return layout::TileMemory{method, tile_m, tile_n, stages, split, channel_operands}.bytes();
  }

  Method method;
  int64_t tile_m, tile_n;
  int64_t warps_m, warps_n;
  int64_t stages = 0;
  int64_t split = 1;  ///< Blocks of a cluster that share a tile's reduction.

  // What follows for the product.
  Loading a{}, b{};
  int64_t out_access = 1;
  int64_t channel_operands = 0;  ///< Of the formula.
  bool windowed = false;         ///< TMA reads A in im2col mode.
  int64_t tap_depth = 0, steps = 0;
  int64_t row_tiles = 0, column_tiles = 0;
  int64_t tiles = 0;     ///< Of all parts.
  int64_t resident = 0;  ///< Blocks that a multiprocessor holds at once.
  /// Whether registers have room for the totals of a long sum. If not, they are in local memory.
  bool holds_totals = true;
  /// Whether the producer has a whole warpgroup, which leaves most of its registers to the others.
  bool lends_registers = false;
};

/// How many times each of a block's sums ends a chain and starts another.
int64_t chain_ends(const Product& product, const Tiling& tiling);

/// Every tiling that fits the architecture and is not plainly wasteful for the product.
std::vector<Tiling> candidate_tilings(const Product& product);

/// The tiling of the exemplar's generic kernel. Empty if its accesses are too wide for the product.
std::optional<Tiling> generic_tiling(const Product& product, const Product& exemplar);

Demand demand_of(const Product& product, const Tiling& tiling);

}  // namespace shapejit::gpu
