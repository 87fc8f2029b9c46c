// Direct convolution: the micro-kernel sums over the filter's taps, reading pixels where they lie.
//
// A work item is a patch of one image's output by a block of filters. If windows overhang the
// image, the patch's input is first copied into the thread's scratch with its zero border.
#pragma once

#include <memory>

#include "src/conv2d/cpu/algorithms.hpp"
#include "src/core/partition.hpp"

namespace shapejit::conv2d {

struct DirectBlocking {
  static constexpr int kPanelVectors = 2;

  int64_t panel() const { return kPanelVectors * cpu.lanes; }
  int64_t patches() const { return geometry.conv.x.n * lines.count() * pixels.count(); }
  int64_t items() const { return patches() * filters.count(); }
  /// Packed filters are [panel][tap][channel][filter].
  int64_t packed_floats() const {
    return round_up(geometry.conv.k, panel()) * geometry.reduction();
  }

  /// The input of a whole patch, as it is staged.
  Images patch_input() const {
    const Window& window = geometry.window;
    return {{1, geometry.conv.x.c, (lines.part - 1) * window.stride.h + window.reach().h,
             (pixels.part - 1) * window.stride.w + window.reach().w},
            geometry.conv.layout};
  }

  Geometry geometry;
  CpuModel cpu;
  bool staged;
  Partition lines;
  Partition pixels;   ///< Of a line.
  Partition filters;  ///< In whole panels.
};

std::unique_ptr<Executable> emit_direct(const DirectBlocking& blocking, int threads,
                                        Listings* listings);

}  // namespace shapejit::conv2d
