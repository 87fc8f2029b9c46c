#include "src/operations/reduce/operation.hpp"

namespace shapejit {
namespace {

std::vector<int64_t> shape_of_y(const Reduce& op) {
  std::vector<int64_t> shape = op.shape;
  for (const int64_t axis : list_of_axes(reduced_axes(op.shape, op.axes))) shape[axis] = 1;
  return shape;
}

}  // namespace

void Operation<Reduce>::validate(const Reduce& op) {
  check_nest_types(op);
  check_enum("kind", op.kind);
  check_shape(op.shape);
  for (const int64_t axis : list_of_axes(reduced_axes(op.shape, op.axes)))
    require(op.shape[axis] > 0, "axes", "axis {} is empty, so there is nothing to reduce", axis);
  check_views(op, op.shape, shape_of_y(op));
}

Reduce Operation<Reduce>::normalize(Reduce op) {
  op.axes = normal_axes(op.shape, op.axes);
  return with_normal_views(op, op.shape, shape_of_y(op));
}

OperandTable Operation<Reduce>::operands(const Reduce& op) {
  return x_and_y(op, op.shape, shape_of_y(op));
}

NestProblem Operation<Reduce>::nest(const Reduce& op, const SharedFormula& formula,
                                    int64_t alignment) {
  NestProblem problem = nest_over_y(op.kind == Reduction::max ? Nest::Kind::max : Nest::Kind::sum,
                                    op, formula, alignment);
  for (const int64_t axis : list_of_axes(reduced_axes(op.shape, op.axes))) {
    Loop& loop = problem.nest.loops[axis];
    loop = {op.shape[axis], {loop.strides[kViewOfX]}, Loop::Role::reduced};
  }
  if (op.kind == Reduction::mean) problem.nest.divisor = problem.nest.terms();
  return problem;
}

}  // namespace shapejit
