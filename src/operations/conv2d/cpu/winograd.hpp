// Winograd convolution with its three stages fused over blocks of tiles.
//
// For a block of tiles a thread transforms a group's input once. Then, for each block of filters,
// it multiplies at every position (tiles x channels by channels x filters) and transforms the
// products into output. Both intermediates stay in its scratch, as [position][vector][tile][lane].
#pragma once

#include <memory>

#include "src/operations/conv2d/cpu/algorithms.hpp"

namespace shapejit::conv2d {

struct WinogradBlocking {
  static constexpr int64_t kMostTiles = 64;

  std::string algorithm() const { return fmt::format("winograd{}", outputs); }
  std::string parameters() const;
  std::string packed_format() const {
    return geometry.packed_format(fmt::format("winograd{} stride={} filters={} panel={}", outputs,
                                              stride(), filters.part, panel()));
  }
  cpu::Cycles estimate() const;
  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  int stride() const { return static_cast<int>(geometry.conv.stride.h); }
  /// Input pixels along a tile, and also positions.
  int side() const { return (outputs - 1) * stride() + 3; }
  int64_t positions() const { return int64_t{side()} * side(); }
  /// With stride 2, the positions of the middle tap share their filters.
  int64_t filter_positions() const { return int64_t{outputs + 2} * (outputs + 2); }
  int64_t panel() const { return int64_t{panel_vectors} * vectors.lanes(); }
  int64_t items() const { return tiles.count() * geometry.conv.groups * filters.count(); }

  /// Floats from one position to the next. An odd number of cache lines spreads a tile's positions
  /// over all the sets of L1.
  int64_t position_stride(int64_t channels) const {
    constexpr int64_t kLine = 16;
    return cpu::odd_multiple(round_up(channels, vectors.lanes()) * tiles.part, kLine);
  }
  int64_t input_floats() const { return positions() * position_stride(geometry.group_inputs()); }
  int64_t product_floats() const { return positions() * position_stride(filters.part); }

  /// Packed filters are [group][filter block][position][panel][channel][filter].
  int64_t packed_offset(int64_t group, int64_t filter_block, int64_t position) const {
    return ((group * filters.count() + filter_block) * filter_positions() + position) *
           filters.part * geometry.group_inputs();
  }
  int64_t packed_floats() const { return packed_offset(geometry.conv.groups, 0, 0); }

  Geometry geometry;
  x86::VectorType vectors;
  int outputs;  ///< Along each side of a tile.
  Size2d grid;  ///< Tiles of one image.
  int panel_vectors;
  Partition tiles;
  Partition filters;  ///< Of a group, in whole panels.
};

}  // namespace shapejit::conv2d
