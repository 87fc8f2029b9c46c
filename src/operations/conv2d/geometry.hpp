#pragma once

#include <string_view>

#include "src/core/formula.hpp"

namespace shapejit::conv2d {

/// A valid convolution with what follows from its fields.
struct Geometry {
  explicit Geometry(const Conv2d& problem, SharedFormula its_formula = {})
      : conv(problem),
        formula(std::move(its_formula)),
        window{problem.kernel, problem.stride, problem.dilation, problem.pad},
        x(problem.x, problem.layout, problem.x_strides),
        y(window.output(problem.x, problem.k), problem.layout, problem.y_strides) {}

  /// Another statement of the same convolution.
  Geometry restated(const Conv2d& other) const {
    Geometry same(other, formula);
    same.stored_kernel = stored_kernel;
    same.first_tap = first_tap;
    return same;
  }

  int64_t pixels() const { return y.extents.n * y.extents.h * y.extents.w; }
  int64_t group_inputs() const { return conv.x.c / conv.groups; }
  int64_t group_outputs() const { return conv.k / conv.groups; }
  /// Products in one output's sum.
  int64_t reduction() const { return group_inputs() * window.taps(); }

  /// Where the caller's weights hold the factor of tap (r, s), counted from the window's top left.
  int64_t weight_offset(int64_t k, int64_t c, int64_t r, int64_t s) const {
    const int64_t taps = stored_kernel.h * stored_kernel.w;
    const int64_t forward = (first_tap.h + r) * stored_kernel.w + first_tap.w + s;
    const int64_t tap = conv.flip ? taps - 1 - forward : forward;
    const int64_t channels = group_inputs();
    return conv.w_layout == WeightLayout::ohwi ? (k * taps + tap) * channels + c
                                               : (k * channels + c) * taps + tap;
  }

  /// From one weight to the next, for each argument of weight_offset.
  Nchw weight_strides() const {
    const int64_t first = weight_offset(0, 0, 0, 0);
    return {weight_offset(1, 0, 0, 0) - first, weight_offset(0, 1, 0, 0) - first,
            weight_offset(0, 0, 1, 0) - first, weight_offset(0, 0, 0, 1) - first};
  }

  /// Calls visit(position, weight_offset) for filter k, in the order tap row, tap column, channel.
  template <class Visit>
  void for_each_weight(int64_t k, const Visit& visit) const {
    int64_t position = 0;
    for (int64_t r = 0; r < conv.kernel.h; ++r) {
      for (int64_t s = 0; s < conv.kernel.w; ++s) {
        for (int64_t c = 0; c < group_inputs(); ++c) visit(position++, weight_offset(k, c, r, s));
      }
    }
  }

  /// Names a packed form of these weights, given the algorithm's own part of it.
  std::string packed_format(std::string_view algorithm) const {
    return fmt::format("{} {} {}x{}x{}x{} of {}x{} from {},{} groups={} flip={}", algorithm,
                       to_text(conv.dtype), conv.k, conv.x.c, conv.kernel.h, conv.kernel.w,
                       stored_kernel.h, stored_kernel.w, first_tap.h, first_tap.w, conv.groups,
                       conv.flip);
  }

  Conv2d conv;
  SharedFormula formula;
  Window window;
  Images x;
  Images y;
  /// The caller's filters, of which `conv` may have only the taps from `first_tap` on.
  Size2d stored_kernel = conv.kernel;
  Size2d first_tap{};
};

}  // namespace shapejit::conv2d
