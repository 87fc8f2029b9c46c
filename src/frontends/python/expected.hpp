// The arrays that a problem takes. The C++ API has only pointers, and leaves this to its caller.
#pragma once

#include "shapejit/problem.hpp"
#include "src/frontends/python/view.hpp"

namespace shapejit::python {

dlpack::Type dlpack_type(DType dtype);

using Role = OperandInfo::Role;

/// A row of the table of operands.
struct Expected {
  Expected(const OperandInfo& operand, const Problem& problem);

  /// Raises TypeError or ValueError unless the view has this type, and these axes in the problem's
  /// order or as they are stored. Those that the problem broadcasts may be left out.
  void check(const View& view) const;
  bool accepts(const Axes& given) const;

  std::string name;
  Role role;
  Axes axes;
  std::array<Axes, 4> accepted;  ///< Squeezed.
  dlpack::Type type;
  bool any_of_its_size, takes_bools, is_read;
  bool is_like_output = false;  ///< Of a residual or an expression's operand.
};

struct ExpectedOperands {
  static constexpr int kAbsent = -1;

  explicit ExpectedOperands(const Problem& problem);

  /// The row of an expression's operand or of an input after the second, or kAbsent.
  int find(std::string_view name) const;
  /// Of a new output. Images that come as NxHxWxC leave that way.
  Axes out_axes_for(const Axes& given_first) const;

  std::vector<Expected> rows;
  /// The rows that a call's arguments stand for.
  int second = kAbsent, out = kAbsent, bias = kAbsent, residual = kAbsent, w_scale = kAbsent;
  bool has_nhwc_images = false;
};

}  // namespace shapejit::python
