// Sums of an f32 convolution whose input is in planes, with lanes along the pixels.
//
// Each step of the reduction is one tap of one channel, and so the same run of pixels moved by an
// offset, which comes from a table. A tile is a strip of filters by a few vectors of pixels.
#pragma once

#include "jit/x86/assembler.hpp"

namespace shapejit::x86 {

/// `offsets` has the bytes from `planes` to each step's first pixel. The sums are [filter][pixel].
using PlanarFunction = void(const void* planes, const void* weights, void* sums,
                            const std::int32_t* offsets, const void* y);

struct PlanarProduct {
  /// The most vectors of pixels that registers have room for, beside a strip of this many filters.
  static constexpr int tile_vectors(Isa isa, int strip) {
    return std::min(12, (registers_of(isa) - 1) / (strip + 1));
  }

  std::int64_t filters;
  int strip;
  std::int64_t vectors;  ///< Of pixels.
  std::int64_t steps;
  /// Weights are [strip][step][filter].
  std::int64_t strip_bytes, sums_bytes;
  bool adds;  ///< To the sums, and else it replaces them.
  /// If not 0, a tile fetches the part of `y` that its sums will go to, whose planes are this far
  /// apart.
  std::int64_t y_plane_bytes = 0;
};

/// Emits a PlanarFunction, and returns its offset.
std::size_t emit_planar_product(Assembler& a, const PlanarProduct& product);

}  // namespace shapejit::x86
