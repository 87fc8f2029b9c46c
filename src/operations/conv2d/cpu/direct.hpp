// Direct convolution: the micro-kernel sums over the filter's taps, reading pixels where they lie.
//
// A work item is a patch of one image's output, by a block of one bundle's filters. A bundle is a
// group or, with integers, several small groups as one, with zeros for the weights between them;
// floats cannot do that, since a NaN would spread. If windows overhang the image or the input needs
// converting, the patch's input is first staged in the thread's scratch, with its border.
// A clipped plan stages nothing, and leaves out the taps in the padding.
#pragma once

#include <memory>

#include "src/operations/conv2d/cpu/algorithms.hpp"
#include "src/operations/conv2d/cpu/staging.hpp"
#include "src/targets/cpu/panels.hpp"

namespace shapejit::conv2d {

struct DirectBlocking {
  static std::string algorithm() { return "direct"; }
  std::string parameters() const;
  std::string packed_format() const {
    return geometry.packed_format(fmt::format("direct {} panel={} bundle={} channels={}",
                                              numerics.name(), panels(1).width, bundles.part,
                                              channels.part));
  }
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
  /// x is read in place a whole scanline at a time, without the taps in the padding.
  bool clipped = false;
  /// A patch, with all its channels and filters, leaves as a cpu::StreamedBlock.
  bool streamed = false;
};

}  // namespace shapejit::conv2d
