#include "src/operations/gather/operation.hpp"

namespace shapejit {
namespace {

std::vector<int64_t> shape_of_y(const Gather& op) {
  std::vector<int64_t> shape = op.shape;
  shape.push_back(op.width);
  return shape;
}

}  // namespace

void Operation<Gather>::validate(const Gather& op) {
  check_nest_types(op, true);
  require(op.index_dtype == DType::s32 || op.index_dtype == DType::s64, "index_dtype",
          "expected s32 or s64");
  check_range("rows", {op.rows}, 1);
  check_range("width", {op.width}, 0);
  check_size("rows", {op.rows, op.width});
  check_shape(op.shape);
  check_size("width", shape_of_y(op));
  check_views(op, {op.rows, op.width}, shape_of_y(op));
}

Gather Operation<Gather>::normalize(const Gather& op) {
  return with_normal_views(op, {op.rows, op.width}, shape_of_y(op));
}

OperandTable Operation<Gather>::operands(const Gather& op) {
  OperandTable table = x_and_y(op, {op.rows, op.width}, shape_of_y(op));
  table.insert(table.begin() + 1, input("indices", op.index_dtype, dense_axes(op.shape)));
  return table;
}

NestProblem Operation<Gather>::nest(const Gather& op, const SharedFormula& formula,
                                    int64_t alignment) {
  const OperandTable table = operands(op);
  NestProblem problem(Nest::Kind::copy, op.dtype, table.back(), formula, alignment);
  problem.set_strides(kSideView, table[1].strides);
  Nest& nest = problem.nest;
  nest.types[kSideView] = op.index_dtype;
  nest.table_rows = op.rows;
  nest.table_stride = table.front().strides[0];
  nest.loops.back().strides[kViewOfX] = table.front().strides[1];
  return problem;
}

}  // namespace shapejit
