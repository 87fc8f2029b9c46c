#include "src/checking/verify/references/tensors.hpp"

namespace shapejit::verify {

template <>
Reference meaning_of(const Elementwise& op) {
  const Shape x = view_shape(op.shape, op.x_strides);
  return {.inputs = {x},
          .y = view_shape(op.shape, op.y_strides),
          .compute = [x](const Inputs& in, const Coordinates& at,
                         int64_t /*offset*/) { return Sum{in.x().at(offset_in(x, at))}; },
          .is_product = false};
}

}  // namespace shapejit::verify
