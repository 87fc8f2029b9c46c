#include "src/checking/verify/references/tensors.hpp"

namespace shapejit::verify {

template <>
Reference meaning_of(const Gather& op) {
  const Shape x = view_shape({op.rows, op.width}, op.x_strides);
  const Shape indices = Shape::dense(op.shape);
  std::vector<int64_t> shape = op.shape;
  shape.push_back(op.width);
  const auto compute = [=, rows = op.rows](const Inputs& in, const Coordinates& at,
                                           int64_t /*offset*/) {
    const auto row = static_cast<int64_t>(in.w().at(offset_in(indices, at)));
    return Sum{in.x().at(offset_in(x, {row < 0 ? row + rows : row, at[indices.extents.size()]}))};
  };
  const auto any_row = [rows = op.rows](std::uint64_t bits, int64_t /*offset*/) {
    return static_cast<double>(static_cast<int64_t>(bits % (2 * rows)) - rows);
  };
  return {.inputs = {x, indices},
          .y = view_shape(shape, op.y_strides),
          .compute = compute,
          .is_product = false,
          .drawn_inputs = {{1, any_row}}};
}

}  // namespace shapejit::verify
