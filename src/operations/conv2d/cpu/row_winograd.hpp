// Winograd along the rows alone, for filters of any length, stride and dilation.
//
// A filter is cut into segments: a few taps of one of its rows, which meet the same pixels as the
// window slides. Each is transformed as a filter of its own, and the segments count as further
// channels of the products. A tile is some outputs whose windows share pixels; with dilation they
// are not neighbours, and several interleaved tiles make a span. The rest is as in winograd.hpp.
#pragma once

#include <memory>
#include <numeric>

#include "src/operations/conv2d/cpu/algorithms.hpp"

namespace shapejit::conv2d {

struct RowWinogradBlocking {
  static constexpr int kPositions = 8;

  struct Segment {
    int64_t first_tap;
    int taps;
  };

  static std::string algorithm() { return "row_winograd"; }
  std::string parameters() const {
    return fmt::format("taps={} tiles={} filters={}", taps, tiles(), filters.part);
  }
  std::string packed_format() const {
    return geometry.packed_format(
        fmt::format("row_winograd taps={}x{} lanes={} filters={} panel={}", taps, tap_step(),
                    vectors.lanes(), filters.part, panel()));
  }
  cpu::Cycles estimate() const;
  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  int outputs() const { return kPositions + 1 - taps; }  ///< Of a tile.
  int64_t common_step() const { return std::gcd(geometry.conv.stride.w, geometry.conv.dilation.w); }
  /// Between the taps of a segment.
  int64_t tap_step() const { return geometry.conv.stride.w / common_step(); }
  /// Between the outputs of a tile, and so also the tiles of a span.
  int64_t output_step() const { return geometry.conv.dilation.w / common_step(); }
  int64_t span() const { return outputs() * output_step(); }
  int64_t spans_of_a_row() const { return ceil_div(geometry.y.extents.w, span()); }
  /// Of one row of the filter.
  std::vector<Segment> segments() const;

  int64_t tiles() const { return spans.part * output_step(); }
  int64_t panel() const { return int64_t{panel_vectors} * vectors.lanes(); }
  int64_t padded_inputs() const { return round_up(geometry.group_inputs(), vectors.lanes()); }
  int64_t items() const { return spans.count() * geometry.conv.groups * filters.count(); }

  /// Whether its images are long dense signals, which come from beyond L2.
  bool streams() const {
    const auto is_dense = [](const Images& images) {
      return images.extents.h == 1 && images.strides.c == 1 && images.strides.w == images.extents.c;
    };
    return geometry.conv.groups == 1 && is_dense(geometry.x) && is_dense(geometry.y) &&
           image_bytes(geometry) > real(cpu::l2_bytes());
  }

  /// In floats, and an odd number of cache lines.
  int64_t position_stride(int64_t channels) const {
    return cpu::odd_multiple(channels * tiles(), x86::kCacheLine / x86::kFloatBytes);
  }
  int64_t input_floats() const { return kPositions * position_stride(steps); }
  int64_t product_floats() const { return kPositions * position_stride(filters.part); }

  /// Packed filters are [group][filter block][position][panel][step][filter].
  int64_t packed_offset(int64_t group, int64_t filter_block, int64_t position) const {
    return ((group * filters.count() + filter_block) * kPositions + position) * filters.part *
           steps;
  }
  int64_t packed_floats() const { return packed_offset(geometry.conv.groups, 0, 0); }

  Geometry geometry;
  x86::VectorType vectors;
  int taps;  ///< The most of a segment.
  int panel_vectors;
  int64_t steps = 0;  ///< Of a product: each row, segment and padded channel.
  Partition spans{};
  Partition filters{};  ///< Of a group, in whole panels.
};

}  // namespace shapejit::conv2d
