// Which inputs an output of pooling or resizing takes, along one axis of an image. Both targets
// compile this, so they agree on every rounding.
#pragma once

#include "templates/layouts.hpp"

namespace shapejit::layout {

enum class Sampling : unsigned char { window, adaptive, nearest, nearest_exact, linear, corners };

/// At least one input, and all inside the image.
template <class Index>
struct Taps {
  SHAPEJIT_SHARED float weight_of(Index tap) const { return tap == 0 ? first_weight : weight; }

  Index first, count;  ///< They are `dilation` apart.
  float first_weight = 1, weight = 1;
};

template <class Index>
struct SampledAxis {
  SHAPEJIT_SHARED Taps<Index> taps(Index output) const {
    if (sampling == Sampling::window) return window(output);
    if (sampling == Sampling::adaptive) {
      const auto first = static_cast<Index>(int64_t{output} * inputs / outputs);
      const auto end = static_cast<Index>(((int64_t{output} + 1) * inputs + outputs - 1) / outputs);
      return evenly(first, end - first, end - first);
    }
    // PyTorch's arithmetic, in f32.
    const auto position = static_cast<float>(output);
    if (sampling == Sampling::nearest) return {inside(position * scale), 1};
    if (sampling == Sampling::nearest_exact) return {inside((position + 0.5F) * scale), 1};
    const float source = sampling == Sampling::corners
                             ? rounded_product(position, scale)
                             : rounded_product(position + 0.5F, scale) - 0.5F;
    const Index first = inside(source);
    if (first == inputs - 1 || source < 0) return {first, 1};
    const float past = source - static_cast<float>(first);
    return {first, 2, 1 - past, past};
  }

  Sampling sampling;
  Index inputs, outputs;
  Index most_taps;  ///< Of any output.
  Index kernel = 1, stride = 1, dilation = 1, pad = 0;
  bool averages = false;
  /// A mean counts the taps from `counted_first` to before `counted_end`.
  Index counted_first = 0, counted_end = 0;
  float scale = 1;  ///< Inputs for each output.

 private:
  /// It is not fused with an addition that follows.
  SHAPEJIT_SHARED static float rounded_product(float x, float y) {
#ifdef __CUDACC__
    return __fmul_rn(x, y);
#else
    return x * y;
#endif
  }

  SHAPEJIT_SHARED Index inside(float source) const {
    return source < static_cast<float>(inputs) ? static_cast<Index>(source) : inputs - 1;
  }

  SHAPEJIT_SHARED Taps<Index> evenly(Index first, Index count, Index counted) const {
    const float weight = averages ? 1 / static_cast<float>(counted) : 1;
    return {first, count, weight, weight};
  }

  SHAPEJIT_SHARED Taps<Index> window(Index output) const {
    const Index start = output * stride - pad;
    const Index skipped = taps_before(0, start);
    return evenly(start + skipped * dilation, taps_before(inputs, start) - skipped,
                  taps_before(counted_end, start) - taps_before(counted_first, start));
  }

  SHAPEJIT_SHARED Index taps_before(Index edge, Index start) const {
    const Index count = edge > start ? (edge - start - 1) / dilation + 1 : 0;
    return count < kernel ? count : kernel;
  }
};

}  // namespace shapejit::layout
