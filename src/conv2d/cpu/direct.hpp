// Direct convolution: the micro-kernel sums over the filter's taps, reading pixels where they lie.
//
// A work item is a patch of one image's output, by a block of one bundle's filters. A bundle is a
// group or, with integers, several small groups as one, with zeros for the weights between them;
// floats cannot do that, since a NaN would spread. If windows overhang the image or the input needs
// converting, the patch's input is first staged in the thread's scratch, with its border.
#pragma once

#include <memory>

#include "src/conv2d/cpu/algorithms.hpp"
#include "src/cpu/panels.hpp"

namespace shapejit::conv2d {

struct DirectBlocking {
  std::string name() const;
  cpu::Cycles estimate() const;
  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  int64_t patches() const { return geometry.conv.x.n * lines.count() * pixels.count(); }
  int64_t items() const { return patches() * bundles.count() * filters.count(); }

  /// Steps of the reduction at each tap, for this many channels.
  int64_t steps(int64_t channel_count) const { return ceil_div(channel_count, numerics.depth()); }

  /// Packed filters are [bundle][panel][block of channels][tap][channel][filter].
  cpu::Panels panels(int64_t groups) const {
    return {numerics, int64_t{panel_vectors} * vectors.lanes(),
            geometry.window.taps() * steps(groups * geometry.group_inputs())};
  }
  int64_t bundle_bytes() const { return panels(bundles.part).bytes_for(filters.total); }

  /// Whether every bundle's channels start at a block's first.
  bool aligned(int64_t group_channels) const {
    return bundles.count() == 1 || bundles.part * group_channels % geometry.x.block == 0;
  }

  /// A block of channels of a whole patch's input, as it is staged.
  Images patch_input() const {
    const Window& window = geometry.window;
    return {{1, steps(channels.size(0)) * numerics.depth(),
             (lines.part - 1) * window.stride.h + window.reach().h,
             (pixels.part - 1) * window.stride.w + window.reach().w},
            aligned(geometry.group_inputs()) ? geometry.conv.layout : Layout::nchw};
  }

  Geometry geometry;
  x86::VectorType vectors;
  cpu::Numerics numerics;
  int panel_vectors;
  Partition bundles;     ///< Of the groups.
  Partition filters;     ///< Of a whole bundle, in whole panels; one part if it has several groups.
  Partition channels{};  ///< Of a whole bundle; one part for integers.
  Partition lines{};
  Partition pixels{};  ///< Of a line.
  bool staged = false;
};

}  // namespace shapejit::conv2d
