// The gradient of depthwise filters over a block of pixels: for each tap of some rows of the
// window, the sum of x times dy, with a channel in each lane.
#pragma once

#include "templates/x86/micro_kernel.hpp"

namespace shapejit::x86 {

/// Adds to the sums. All three have whole vectors of channels.
using LaneProductsFunction = void(const void* x, const void* dy, void* sums);

struct LaneProducts {
  struct Loop {
    int64_t count, x_bytes, dy_bytes;
  };
  /// Some pixels of a scanline, and their taps that lie inside x.
  struct Run {
    auto operator<=>(const Run&) const = default;

    int64_t pixels, first_tap, end_tap;
  };

  int64_t vectors;
  MicroKernel::Taps rows, taps;  ///< The sums of one row of taps follow those of the last.
  int64_t sums_tap_bytes;
  /// All of their pixels together are no more than a chain.
  Loop images, scanlines;
  std::vector<Run> runs;
  int64_t x_pixel_bytes, dy_pixel_bytes;
};

/// Emits a LaneProductsFunction, and returns its offset.
std::size_t emit_lane_products(Assembler& a, const LaneProducts& products);

}  // namespace shapejit::x86
