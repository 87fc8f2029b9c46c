// A convolution of any rank and pass, always with three axes. Those that it lacks come first, and
// have one pixel.
#pragma once

#include <array>

#include "src/core/formula.hpp"

namespace shapejit::conv {

enum SpatialAxis : std::uint8_t { kDepth, kHeight, kWidth, kAxes };
using Sizes = std::array<int64_t, kAxes>;

inline int64_t product_of(const Sizes& sizes) {
  return sizes[kDepth] * sizes[kHeight] * sizes[kWidth];
}

struct Strides {
  int64_t offset(const Sizes& pixel) const {
    return pixel[kDepth] * along[kDepth] + pixel[kHeight] * along[kHeight] +
           pixel[kWidth] * along[kWidth];
  }
  /// Of one slice of each volume.
  Nchw of_images() const { return {n, c, along[kHeight], along[kWidth]}; }

  int64_t n = 0, c = 0;
  Sizes along{};
};

/// Where the elements of a batch of volumes are.
struct Volumes {
  static Volumes dense(int64_t n, int64_t c, const Sizes& size, bool has_channels_last);

  /// N, C, and the last `rank` axes.
  std::vector<Axis> axes(std::size_t rank) const;
  int64_t elements() const { return n * c * product_of(size); }

  int64_t n, c;
  Sizes size;
  Strides strides;
};

/// How the window of a forward layer moves along one axis.
struct Slide {
  int64_t reach() const { return (taps - 1) * dilation + 1; }

  int64_t taps = 1, stride = 1, dilation = 1;
  int64_t before = 0, after = 0;  ///< The padding.
};

/// Where the caller's weights are. A filter makes one channel of `out` from the channels of `in`.
struct Filters {
  int64_t origin = 0;  ///< Of the first tap.
  int64_t group = 0, filter = 0, channel = 0;
  Sizes taps{};
};

/// Its fields are valid, though its output may be too small or too large.
struct Geometry {
  explicit Geometry(const Conv& problem, SharedFormula its_formula = {});

  /// Whether each input goes to several outputs: a transposed layer, or the gradient of the data.
  bool scatters() const {
    return conv.pass == ConvPass::transposed || conv.pass == ConvPass::backward_data;
  }
  const Volumes& x() const { return conv.pass == ConvPass::backward_data ? out : in; }
  const Volumes& y() const { return conv.pass == ConvPass::backward_data ? in : out; }
  int64_t group_inputs() const { return in.c / conv.groups; }
  int64_t group_outputs() const { return out.c / conv.groups; }
  Sizes kernel() const { return {window[kDepth].taps, window[kHeight].taps, window[kWidth].taps}; }
  /// Of one set of weights, as the caller has them.
  std::vector<Axis> weight_axes() const;
  int64_t weight_count() const { return out.c * group_inputs() * product_of(kernel()); }
  /// Tells apart the ways in which filters follow from the caller's weights.
  std::string weights_name() const;
  /// Whether a call may be given an operand that is the output itself.
  bool may_read_output() const;

  void swap_axes(SpatialAxis one, SpatialAxis other);
  /// For a problem whose operands start so many elements into the caller's. `align` must be set.
  void lower_alignment(int64_t elements);

  Conv conv;
  SharedFormula formula;
  std::size_t rank;
  std::array<Slide, kAxes> window;
  /// What is read and what is written. For the gradient of the weights they are x and dy.
  Volumes in, out;
  Filters filters;
  std::vector<Strides> operands;  ///< Of the formula.
};

/// One number of a field for each axis, and `absent` for those that the problem lacks.
Sizes sizes_of(const std::vector<int64_t>& field, std::size_t rank, int64_t absent);

}  // namespace shapejit::conv
