// A patch of a convolution's input, staged so that each tap reads one contiguous run of pixels.
//
// A channel has a plane for each phase of the stride that some tap uses, with the padding as zeros.
// Output (h, w) of the patch is pixel h * pitch + w of that run, so a few pixels after each
// scanline are computed and dropped.
#pragma once

#include <vector>

#include "src/operations/conv2d/geometry.hpp"
#include "templates/x86/sliding_axis.hpp"

namespace shapejit::conv2d {

class Planes {
 public:
  /// For patches of up to this many outputs.
  Planes(const Geometry& geometry, Size2d patch, int lanes);

  int64_t pitch() const { return columns_.extent; }
  /// The length of the run, in whole vectors.
  int64_t run() const { return run_; }
  /// From one channel's planes to the next's. Like all sizes here, it counts floats.
  int64_t channel_stride() const { return channel_stride_; }
  /// The floats of a channel that staging writes, and in how many pieces.
  int64_t staged() const { return scanlines() * pitch(); }
  int64_t phases() const { return rows_.phases * columns_.phases; }
  int64_t scanlines() const { return phases() * rows_.extent; }
  int64_t offset_of_tap(int64_t r, int64_t s) const;

  /// `corner` has the image, the first input channel, and the patch's first output.
  /// It writes no padding, so the planes must have their zeros.
  void stage(const float* x, const Nchw& corner, int64_t channels, float* planes) const;
  /// The same for two patches, given their first outputs, only if they have padding in the same
  /// places.
  Size2d border_of(Size2d corner) const;

 private:
  struct PlaneAxis {
    PlaneAxis(int64_t outputs, int64_t taps, int64_t window_stride, int64_t window_dilation);

    int64_t phase_of(int64_t tap) const { return tap % phases; }
    int64_t shift_of(int64_t tap) const { return tap / phases * shift; }
    /// The places in a plane that are not padding.
    x86::Range inside(int64_t first_pixel, int64_t image_extent) const {
      return x86::Range::inside(first_pixel, stride, extent, image_extent);
    }

    int64_t stride, dilation;
    /// Tap t is in phase t % phases, and each later tap of a phase is `shift` pixels further on.
    int64_t phases, shift;
    int64_t extent;
  };

  Images x_;
  Padding pad_;
  PlaneAxis rows_, columns_;
  int64_t run_, channel_stride_;
};

}  // namespace shapejit::conv2d
