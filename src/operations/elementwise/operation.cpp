#include "src/operations/elementwise/operation.hpp"

namespace shapejit {

void Operation<Elementwise>::validate(const Elementwise& op) {
  check_nest_types(op, true);
  check_shape(op.shape);
  check_views(op, op.shape, op.shape);
}

Elementwise Operation<Elementwise>::normalize(const Elementwise& op) {
  return with_normal_views(op, op.shape, op.shape);
}

OperandTable Operation<Elementwise>::operands(const Elementwise& op) {
  return x_and_y(op, op.shape, op.shape);
}

NestProblem Operation<Elementwise>::nest(const Elementwise& op, const SharedFormula& formula,
                                         int64_t alignment) {
  return nest_over_y(Nest::Kind::copy, op, formula, alignment);
}

}  // namespace shapejit
