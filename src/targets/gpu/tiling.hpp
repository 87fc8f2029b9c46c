// The host's side of templates/cuda/product/tile.cuh: the ways to cut a product into tiles.
#pragma once

#include <string>
#include <vector>

#include "src/targets/gpu/route.hpp"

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
  bool realigns = false;    ///< Whether realign.cuh loads it, and not gather.cuh.
};

/// The operand that the two blocks of a pair have in common, and that TMA multicasts to both.
enum class Multicast : std::uint8_t { none, a, b };

struct Tiling {
  int64_t threads() const { return 32 * warps_m * warps_n; }
  int64_t launched_threads() const {
    return threads() + (method != Method::streamed ? 0 : lends_registers ? 128 : 32);
  }
  /// Of all but the last block of a tile, which may have fewer.
  int64_t block_steps() const { return ceil_div(steps, split * slices); }
  /// Those that a block takes one at a time.
  int64_t shares() const { return tiles * split * slices; }
  int64_t warp_room_bytes() const {
    if (stores_sectors) return 8 * (tile_n * out_bytes + 32);
    return exchanges ? layout::exchange_bytes(32) : 0;
  }
  bool pairs() const { return multicast != Multicast::none; }
  int64_t cluster() const { return pairs() ? 2 : split; }
  /// The blocks that each load an equal part of a tile's A, and of its B.
  int64_t loaders_of_a() const { return multicast == Multicast::a ? 2 : 1; }
  int64_t loaders_of_b() const { return multicast == Multicast::b ? 2 : 1; }
  int64_t column_step() const { return tile_n - overlap; }
  int64_t shared_bytes() const {
    return layout::TileMemory{method,
                              tile_m,
                              tile_n,
                              stages,
                              split,
                              channel_operands,
                              (a.realigns ? tile_m : 0) + (b.realigns ? tile_n : 0),
                              warps_m * warps_n * warp_room_bytes()}
        .bytes();
  }

  Method method;
  int64_t tile_m, tile_n;
  int64_t warps_m, warps_n;
  int64_t stages = 0;
  int64_t split = 1;            ///< Blocks of a cluster that share a tile's reduction.
  int64_t slices = 1;           ///< Blocks that share it through the workspace.
  bool stores_sectors = false;  ///< Whether its outputs pass through sectors.cuh.
  Multicast multicast = Multicast::none;

  // What follows for the product.
  Loading a{}, b{};
  int64_t out_access = 1, out_bytes = 0;
  int64_t overlap = 0;           ///< The columns that neighbouring tiles share.
  bool exchanges = false;        ///< Whether its sums pass through exchange.cuh.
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

/// How many quarters of its last step a block multiplies.
int64_t last_quarters(const Product& product, const Tiling& tiling);

/// Every tiling that fits the architecture and is not plainly wasteful for the route's product.
std::vector<Tiling> candidate_tilings(const Route& route);

/// The same tiles for another value of the run-time extent. Empty if they are too many.
std::optional<Tiling> resized(Tiling tiling, const Product& product);

/// The tiling of the exemplar's generic kernel. Empty if its accesses are too wide for the product.
std::optional<Tiling> generic_tiling(const Product& product, const Product& exemplar);

Demand demand_of(const Product& product, const Tiling& tiling);

}  // namespace shapejit::gpu
