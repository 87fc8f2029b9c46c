// Winograd convolution with its three stages fused over blocks of tiles.
//
// For a block of tiles a thread transforms the input once. Then, for each block of filters, it
// multiplies at every position (tiles x channels by channels x filters) and transforms the products
// into output. Both intermediates stay in its scratch, as [position][vector][tile][lane].
#pragma once

#include <memory>

#include "src/conv2d/cpu/algorithms.hpp"
#include "src/core/partition.hpp"

namespace shapejit::conv2d {

struct WinogradBlocking {
  static constexpr int64_t kMostTiles = 128;
  static constexpr int kPanelVectors = 2;

  /// `filter_block` is a multiple of the panel's width.
  WinogradBlocking(const Geometry& problem, int tile_outputs, int64_t tile_block,
                   int64_t filter_block, const CpuModel& core)
      : geometry(problem),
        cpu(core),
        outputs(tile_outputs),
        grid(ceil_div(problem.y.extents.h, outputs), ceil_div(problem.y.extents.w, outputs)),
        tiles{problem.conv.x.n * grid.h * grid.w, 0},
        filters{problem.conv.k, filter_block} {
    tiles.part = even_part(tiles.total, tile_block);
  }

  int64_t positions() const { return int64_t{outputs + 2} * (outputs + 2); }
  int64_t panel() const { return kPanelVectors * cpu.lanes; }
  int64_t items() const { return tiles.count() * filters.count(); }

  /// Floats from one position to the next. An odd number of cache lines spreads a tile's positions
  /// over all the sets of L1.
  int64_t position_stride(int64_t channels) const {
    constexpr int64_t kLine = 16;
    return (ceil_div(round_up(channels, cpu.lanes) * tiles.part, kLine) | 1) * kLine;
  }
  int64_t input_floats() const { return positions() * position_stride(geometry.conv.x.c); }
  int64_t product_floats() const { return positions() * position_stride(filters.part); }
  /// Packed filters are [filter block][position][panel][channel][filter].
  int64_t packed_floats() const {
    return filters.count() * positions() * filters.part * geometry.conv.x.c;
  }

  Geometry geometry;
  CpuModel cpu;
  int outputs;  ///< Along each side of a tile.
  Size2d grid;  ///< Tiles of one image.
  Partition tiles;
  Partition filters;
};

std::unique_ptr<Executable> emit_winograd(const WinogradBlocking& blocking, int threads,
                                          Listings* listings);

}  // namespace shapejit::conv2d
