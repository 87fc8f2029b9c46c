// The input of a direct convolution's patch, copied to scratch memory with its border, in the type
// that the micro-kernel reads.
#pragma once

#include "src/operations/conv2d/geometry.hpp"
#include "src/targets/cpu/numerics.hpp"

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

struct Staging {
  /// `corner` has the image, the first of `count` channels, and the patch's first pixel, which may
  /// be in the padding.
  void stage(const std::byte* images, const Nchw& corner, int64_t count,
             const x86::Requantization& scalars, std::byte* to) const;

  Images x, staged;
  StagedAxis rows, columns;
  cpu::Numerics numerics;
};

}  // namespace shapejit::conv2d
