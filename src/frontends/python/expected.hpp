// The arrays that a problem takes. The C++ API has only pointers, and leaves this to its caller.
#pragma once

#include "shapejit/problem.hpp"
#include "src/frontends/python/view.hpp"

namespace shapejit::python {

dlpack::Type dlpack_type(DType dtype);

struct Expected {
  Expected(const char* operand, const Axes& given_axes, DType dtype, bool only_bits = false);

  /// Raises TypeError or ValueError unless the view has this type, and these axes in the problem's
  /// order or as they are stored. Those that the problem broadcasts may be left out.
  void check(const View& view) const;

  const char* name;
  Axes axes;
  std::array<Axes, 4> accepted;  ///< Squeezed.
  dlpack::Type type;
  bool any_of_its_size;
};

struct ExpectedOperands {
  static ExpectedOperands of(const Problem& problem);

  /// Of a new output. Images that come as NxHxWxC leave that way.
  Axes out_axes_for(const Axes& given_first) const;

  Expected first;
  std::optional<Expected> second{}, bias{}, residual{}, w_scale{};
  Expected out;
  bool reads_out = false;
  bool is_nhwc_convolution = false;
};

}  // namespace shapejit::python
