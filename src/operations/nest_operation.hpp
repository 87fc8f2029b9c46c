// What the operations that are computed as a Nest have in common.
#pragma once

#include <span>

#include "src/core/nest_problem.hpp"
#include "src/core/operation.hpp"

namespace shapejit {

Plans plan_nest(const NestProblem& problem, const Machine& machine);
/// Null if it has none.
std::unique_ptr<Plan> plan_generic_nest(const NestProblem& problem, const Machine& machine);
std::unique_ptr<Plan> plan_varying_nest(const RunTimeExtent& extent,
                                        const std::function<NestProblem(int64_t)>& problem_at,
                                        const Machine& machine);

/// Operation<Op> derives from it, and has nest(), which gives the problem of a normalized struct.
template <class Op>
struct NestOperation {
  static OperandInfo y_of(const Op& op) { return Operation<Op>::operands(op).back(); }

  static EpilogueOutput epilogue_output(const Op& op) {
    const OperandInfo y = y_of(op);
    if constexpr (requires { op.layout; }) {
      return Images(as_nchw(y.shape), op.layout, as_nchw(y.strides));
    }
    return EpilogueOutput(view_axes("", y.shape, y.strides));
  }

  static Plans plan(const Op& op, const SharedFormula& formula, const Machine& machine) {
    return plan_nest(Operation<Op>::nest(op, formula, alignment_of(op, machine)), machine);
  }

  /// Its generic code has the expression and the loops in it, so no exemplar can be named before.
  static std::vector<Op> exemplars(const Op& /*op*/, const Machine& /*machine*/) { return {}; }
  static std::unique_ptr<Plan> plan_generic(const Op& op, const SharedFormula& formula,
                                            const Op& /*exemplar*/, const Machine& machine) {
    return plan_generic_nest(Operation<Op>::nest(op, formula, alignment_of(op, machine)), machine);
  }

  /// Any axis of its shape, or else its batch.
  static std::vector<Varying> varying_axes([[maybe_unused]] const Op& op) {
    if constexpr (requires { op.shape; }) {
      std::vector<Varying> axes;
      while (axes.size() < op.shape.size()) axes.push_back(varying_axis(axes.size()));
      return axes;
    }
    return {Varying::batch};
  }
  static int64_t& extent(Op& op, [[maybe_unused]] Varying axis) {
    if constexpr (requires { op.shape; }) {
      return op.shape[index_of(axis)];
    } else {
      return op.x.n;
    }
  }
  static ExtentSteps steps(const Op& /*op*/, Varying /*axis*/) { return {}; }
  static std::unique_ptr<Plan> plan_varying(const RunTimeExtent& extent, const Resize<Op>& resize,
                                            const Machine& machine) {
    const auto problem_at = [resize, machine](int64_t value) {
      const auto [op, formula] = resize(value);
      return Operation<Op>::nest(op, formula, alignment_of(op, machine));
    };
    return plan_varying_nest(extent, problem_at, machine);
  }
};

/// Whether each axis is reduced. Throws InvalidProblem.
std::vector<bool> reduced_axes(const std::vector<int64_t>& shape, const std::vector<int64_t>& axes);
/// The normal form of those axes.
std::vector<int64_t> normal_axes(const std::vector<int64_t>& shape,
                                 const std::vector<int64_t>& axes);

/// Floats of up to 32 bits or, if `takes_bytes`, 8-bit integers too.
void check_nest_type(std::string_view field, DType dtype, bool takes_bytes);

template <class Op>
DType out_dtype_of(const Op& op) {
  return op.out_dtype.value_or(op.dtype);
}

template <class Op>
void check_nest_types(const Op& op, bool takes_bytes = false) {
  check_nest_type("dtype", op.dtype, takes_bytes);
  check_nest_type("out_dtype", out_dtype_of(op), takes_bytes);
  check_alignment(op.align, op.dtype);
}

/// These three are for the fields x_strides and y_strides of tensors of these shapes.
template <class Op>
void check_views(const Op& op, const std::vector<int64_t>& x, const std::vector<int64_t>& y) {
  check_input_view("x_strides", view_axes("x_strides", x, op.x_strides));
  check_output_view("y_strides", view_axes("y_strides", y, op.y_strides));
}

template <class Op>
Op with_normal_views(Op op, const std::vector<int64_t>& x, const std::vector<int64_t>& y) {
  normalize_view(x, op.x_strides);
  normalize_view(y, op.y_strides);
  normalize_epilogue(op);
  return op;
}

template <class Op>
OperandTable x_and_y(const Op& op, const std::vector<int64_t>& x, const std::vector<int64_t>& y) {
  return {input("x", op.dtype, view_axes("", x, op.x_strides)),
          output("y", out_dtype_of(op), view_axes("", y, op.y_strides))};
}

/// The nest of an operation whose x has an axis for each of y's.
template <class Op>
NestProblem nest_over_y(Nest::Kind kind, const Op& op, const SharedFormula& formula,
                        int64_t alignment) {
  const OperandTable table = Operation<Op>::operands(op);
  NestProblem problem(kind, op.dtype, table.back(), formula, alignment);
  problem.set_strides(kViewOfX, table.front().strides);
  return problem;
}

}  // namespace shapejit
