// Direct convolution: the micro-kernel sums over the filter's taps, reading pixels where they lie.
//
// A work item is a patch of one image's output, by a block of one bundle's filters. A bundle is a
// group or, with integers, several small groups as one, with zeros for the weights between them;
// floats cannot do that, since a NaN would spread. If windows overhang the image or the input needs
// converting, the patch's input is first staged in the thread's scratch, with its border.
#pragma once

#include <memory>

#include "src/operations/conv2d/cpu/algorithms.hpp"
#include "src/targets/cpu/panels.hpp"

namespace shapejit::conv2d {

/// How a patch's input is staged along one axis: every pixel that its windows span or, if they are
/// so sparse that this is much shorter, each output's taps side by side.
struct StagedAxis {
  StagedAxis(int64_t outputs, int64_t tap_count, int64_t window_stride, int64_t window_dilation)
      : taps(tap_count), source_stride(window_stride), source_dilation(window_dilation) {
    const int64_t span = (outputs - 1) * source_stride + (taps - 1) * source_dilation + 1;
    // Taps that are side by side are copied one at a time.
    sparse = outputs * taps * (taps > 1 ? 3 : 1) < span;
    extent = sparse ? outputs * taps : span;
  }

  int64_t stride() const { return sparse ? taps : source_stride; }
  int64_t dilation() const { return sparse ? 1 : source_dilation; }
  /// The image's pixel, counted from the patch's first, at this index.
  int64_t source(int64_t index) const {
    return sparse ? index / taps * source_stride + index % taps * source_dilation : index;
  }

  int64_t taps, source_stride, source_dilation;
  bool sparse;
  int64_t extent;
};

struct DirectBlocking {
  static std::string algorithm() { return "direct"; }
  std::string parameters() const;
  cpu::Cycles estimate() const;
  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  int64_t patches() const { return geometry.conv.x.n * scanlines.count() * pixels.count(); }
  int64_t items() const { return patches() * bundles.count() * filters.count(); }

  /// Steps of the reduction at each tap, for this many channels.
  int64_t steps(int64_t channel_count) const { return ceil_div(channel_count, numerics.depth()); }

  /// Packed filters are [bundle][block of channels][panel][tap][channel][filter], the order of
  /// their use.
  cpu::Panels panels(int64_t channel_count) const {
    return {numerics, int64_t{panel_vectors} * vectors.lanes(),
            geometry.window.taps() * steps(channel_count)};
  }
  /// The size of a bundle's packed filters for this many channels.
  int64_t packed_bytes(int64_t channel_count) const {
    return channel_count == 0 ? 0 : panels(channel_count).bytes_for(filters.total);
  }
  int64_t bundle_bytes() const { return packed_bytes(channels.total); }

  /// Whether every bundle's channels start at a block's first.
  bool aligned(int64_t group_channels) const {
    return bundles.count() == 1 || bundles.part * group_channels % geometry.x.block == 0;
  }

  StagedAxis staged_rows() const {
    return {scanlines.part, geometry.conv.kernel.h, geometry.conv.stride.h,
            geometry.conv.dilation.h};
  }
  StagedAxis staged_columns() const {
    return {pixels.part, geometry.conv.kernel.w, geometry.conv.stride.w, geometry.conv.dilation.w};
  }

  /// A block of channels of a whole patch's input, as it is staged.
  Images patch_input() const {
    return {{1, steps(channels.size(0)) * numerics.depth(), staged_rows().extent,
             staged_columns().extent},
            aligned(geometry.group_inputs()) ? geometry.conv.layout : Layout::nchw};
  }

  Geometry geometry;
  x86::VectorType vectors;
  cpu::Numerics numerics;
  int panel_vectors;
  Partition bundles;     ///< Of the groups.
  Partition filters;     ///< Of a whole bundle, in whole panels; one part if it has several groups.
  Partition channels{};  ///< Of a whole bundle; one part for integers.
  Partition scanlines{};
  Partition pixels{};  ///< Of a scanline.
  bool staged = false;
};

}  // namespace shapejit::conv2d
