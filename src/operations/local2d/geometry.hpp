#pragma once

#include "src/core/formula.hpp"
#include "templates/cpu/local_layer.hpp"

namespace shapejit::local2d {

using Pass = LocalPass;

/// The layer of any of the three operations. A gradient has the place of its tensor: dx that of x.
struct Geometry {
  explicit Geometry(const Local2d& op, Pass which = Pass::forward, SharedFormula its_formula = {})
      : layer(op),
        formula(std::move(its_formula)),
        pass(which),
        window{op.kernel, op.stride, 1, op.pad},
        x(op.x, Layout::nchw, op.x_strides),
        y(window.output(op.x, op.k), Layout::nchw, op.y_strides) {}

  int64_t group_inputs() const { return layer.x.c / layer.groups; }
  int64_t group_outputs() const { return layer.k / layer.groups; }
  /// The weights of one filter at one position.
  int64_t depth() const { return group_inputs() * window.taps(); }
  int64_t weights() const { return y.extents.h * y.extents.w * depth() * layer.k; }

  Local2d layer;
  SharedFormula formula;
  Pass pass;
  Window window;
  Images x, y;
};

}  // namespace shapejit::local2d
