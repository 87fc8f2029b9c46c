#include "src/operations/normalize/operation.hpp"

#include <limits>

namespace shapejit {
namespace {

constexpr std::size_t kGroupedAxis = 1;

Nest::Kind kind_of(Normalization kind) {
  if (kind == Normalization::softmax) return Nest::Kind::softmax;
  return kind == Normalization::rms ? Nest::Kind::rms : Nest::Kind::layer;
}

}  // namespace

void Operation<Normalize>::validate(const Normalize& op) {
  check_nest_types(op);
  check_enum("kind", op.kind);
  check_shape(op.shape);
  const std::vector<bool> are_reduced = reduced_axes(op.shape, op.axes);
  require(op.eps >= 0 && op.eps <= std::numeric_limits<float>::max(), "eps",
          "must be finite and not negative, got {}", op.eps);
  check_range("groups", {op.groups}, 1);
  if (op.groups > 1) {
    require(op.shape.size() > kGroupedAxis && are_reduced[kGroupedAxis], "groups",
            "are parts of axis 1, so that must be among the axes");
    require(op.shape[kGroupedAxis] % op.groups == 0, "groups", "{} must divide the {} of axis 1",
            op.groups, op.shape[kGroupedAxis]);
  }
  check_views(op, op.shape, op.shape);
}

Normalize Operation<Normalize>::normalize(Normalize op) {
  op.axes = normal_axes(op.shape, op.axes);
  // Adding turns -0 into 0.
  op.eps = op.kind == Normalization::softmax ? Normalize().eps : op.eps + 0.0;
  return with_normal_views(op, op.shape, op.shape);
}

OperandTable Operation<Normalize>::operands(const Normalize& op) {
  return x_and_y(op, op.shape, op.shape);
}

NestProblem Operation<Normalize>::nest(const Normalize& op, const SharedFormula& formula,
                                       int64_t alignment) {
  NestProblem problem = nest_over_y(kind_of(op.kind), op, formula, alignment);
  problem.nest.eps = op.eps;
  std::vector<Loop>& loops = problem.nest.loops;
  for (const int64_t axis : list_of_axes(reduced_axes(op.shape, op.axes)))
    loops[axis].role = Loop::Role::reduced;
  if (op.groups > 1) {
    Loop groups{op.groups, loops[kGroupedAxis].strides};
    loops[kGroupedAxis].extent /= op.groups;
    for (int64_t& stride : groups.strides) stride *= loops[kGroupedAxis].extent;
    loops.push_back(groups);
  }
  return problem;
}

std::vector<Varying> Operation<Normalize>::varying_axes(const Normalize& op) {
  std::vector<Varying> axes = NestOperation::varying_axes(op);
  if (op.groups > 1) std::erase(axes, varying_axis(kGroupedAxis));
  return axes;
}

}  // namespace shapejit
