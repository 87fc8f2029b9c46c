// What pooling and resizing have in common: each output takes some neighbouring pixels of its
// channel. Their structs have x, layout, and the members of view_fields().
#pragma once

#include "src/operations/nest_operation.hpp"

namespace shapejit {

/// Operation<Op> derives from it, and has sampled_axes(), for the height and the width.
template <class Op>
struct ImageOperation : NestOperation<Op> {
  static Images x_images(const Op& op) { return {op.x, op.layout, op.x_strides}; }
  static Images y_images(const Op& op) {
    const auto [height, width] = Operation<Op>::sampled_axes(op);
    return {{op.x.n, op.x.c, height.outputs, width.outputs}, op.layout, op.y_strides};
  }

  static OperandTable operands(const Op& op) {
    return {input("x", op.dtype, axes_of(x_images(op))),
            output("y", out_dtype_of(op), axes_of(y_images(op)))};
  }

 protected:
  /// Comes before the checks of the operation's own fields, and check_output() after them.
  static void check_input(const Op& op) {
    check_nest_types(op);
    check_enum("layout", op.layout);
    require(channel_block(op.layout) == 1, "layout", "expected nchw or nhwc, got {}",
            to_text(op.layout));
    check_range("x", {op.x.c, op.x.h, op.x.w}, 1);
    check_range("x", {op.x.n}, 0);
    check_size("x", {op.x.n, op.x.c, op.x.h, op.x.w});
    check_input_view("x_strides", x_images(op).axes());
  }

  static void check_output(const Op& op) {
    const auto [height, width] = Operation<Op>::sampled_axes(op);
    check_size("x", {op.x.n, op.x.c, height.outputs, width.outputs});
    check_output_view("y_strides", y_images(op).axes());
  }

  static Op with_normal_images(Op op) {
    op.x_strides = normalized_strides(x_images(op));
    op.y_strides = normalized_strides(y_images(op));
    normalize_epilogue(op);
    return op;
  }

  static NestProblem sampling_nest(Nest::Kind kind, const Op& op, const SharedFormula& formula,
                                   int64_t alignment) {
    NestProblem problem = nest_over_y(kind, op, formula, alignment);
    const auto both = Operation<Op>::sampled_axes(op);
    problem.nest.sampled.assign(both.begin(), both.end());
    problem.nest.loops[2].role = Loop::Role::height;
    problem.nest.loops[3].role = Loop::Role::width;
    return problem;
  }
};

using SampledAxes = std::array<layout::SampledAxis<int64_t>, 2>;

}  // namespace shapejit
