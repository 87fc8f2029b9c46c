#include "src/checking/sweep/problems/tensors.hpp"

namespace shapejit::sweep {
namespace {

Problem random_elementwise(const Target& target, Random& random) {
  Elementwise op{.shape = random_shape(0, 8, random)};
  choose_nest_types(op, target, random, true);
  op.x_strides = random_tensor_view(op.shape, true, random);
  op.y_strides = random_tensor_view(op.shape, false, random);
  return random.one_in(6) ? op : with_random_expression(op, target, random);
}

}  // namespace

template <>
Drawer drawer_of<Elementwise>() {
  return {random_elementwise, 20, 2};
}

}  // namespace shapejit::sweep
