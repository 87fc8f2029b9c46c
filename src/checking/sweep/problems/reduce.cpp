#include "src/checking/sweep/problems/tensors.hpp"

namespace shapejit::sweep {
namespace {

Problem random_reduce(const Target& target, Random& random) {
  Reduce op{.shape = random_shape(1, 8, random), .kind = random_value<Reduction>(random)};
  op.axes = random_axes(std::ssize(op.shape), random);
  choose_nest_types(op, target, random);
  op.x_strides = random_tensor_view(op.shape, true, random);
  op.y_strides = random_tensor_view(Problem(op).operands().back().shape, false, random);
  return sometimes_with_expression(op, target, random);
}

}  // namespace

template <>
Drawer drawer_of<Reduce>() {
  return {random_reduce, 20, 2};
}

}  // namespace shapejit::sweep
