// The gradient of depthwise filters over a block of pixels: for each tap of one row of the window,
// the sum of x times dy, with a channel in each lane.
#pragma once

#include "templates/x86/micro_kernel.hpp"

namespace shapejit::x86 {

/// Adds to the sums. All three have whole vectors of channels.
using LaneProductsFunction = void(const void* x, const void* dy, void* sums);

struct LaneProducts {
  int64_t vectors;
  MicroKernel::Taps taps;
  int64_t sums_tap_bytes;
  /// Nested, outermost first, and together no longer than a chain. dy's pixels run on through them.
  std::vector<MicroKernel::Taps> pixels;
  int64_t dy_pixel_bytes;
};

/// Emits a LaneProductsFunction, and returns its offset.
std::size_t emit_lane_products(Assembler& a, const LaneProducts& products);

}  // namespace shapejit::x86
