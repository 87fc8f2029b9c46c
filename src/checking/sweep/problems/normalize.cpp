#include "src/checking/sweep/problems/tensors.hpp"

namespace shapejit::sweep {
namespace {

Problem random_normalize(const Target& target, Random& random) {
  Normalize op{.shape = random_shape(1, 8, random), .kind = random_value<Normalization>(random)};
  op.axes = random_axes(std::ssize(op.shape), random);
  op.x_strides = random_tensor_view(op.shape, true, random);
  if (random.one_in(4)) {
    op.groups = random.between(1, 8);
    const Nchw x{random.between(1, 3), op.groups * random.between(1, 12), random.between(1, 40),
                 random.between(1, 40)};
    op.shape = {x.n, x.c, x.h, x.w};
    op.axes = {1, 2, 3};
    op.x_strides = {x.h * x.w * x.c, 1, x.w * x.c, x.c};
    if (random.one_in(2)) op.x_strides.clear();
  }
  op.y_strides = random_tensor_view(op.shape, false, random);
  if (random.one_in(3)) op.eps = random.pick({1e-12, 1e-6, 0.5});
  choose_nest_types(op, target, random);
  return sometimes_with_expression(op, target, random);
}

}  // namespace

template <>
Drawer drawer_of<Normalize>() {
  return {random_normalize, 30, 3};
}

}  // namespace shapejit::sweep
