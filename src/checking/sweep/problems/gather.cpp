#include "src/checking/sweep/problems/tensors.hpp"

namespace shapejit::sweep {
namespace {

Problem random_gather(const Target& target, Random& random) {
  std::vector<int64_t> shape = random_shape(1, 5, random);
  Gather op{.shape = {shape.begin(), shape.end() - 1},
            .rows = random.between(1, shape.back() > 1000 ? 5 : 300),
            .width = shape.back(),
            .index_dtype = random.pick({DType::s32, DType::s64})};
  choose_nest_types(op, target, random, true);
  op.x_strides = random_tensor_view({op.rows, op.width}, true, random);
  op.y_strides = random_tensor_view(shape, false, random);
  return sometimes_with_expression(op, target, random);
}

}  // namespace

template <>
Drawer drawer_of<Gather>() {
  return {random_gather, 8, 1};
}

}  // namespace shapejit::sweep
