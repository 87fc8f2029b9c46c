#include "src/checking/verify/references/tensors.hpp"

namespace shapejit::verify {

template <>
Reference meaning_of(const Reduce& op) {
  const Shape x = view_shape(op.shape, op.x_strides);
  const Shape row = row_shape(x, op.axes);
  std::vector<int64_t> kept(op.shape.size());
  std::ranges::transform(op.shape, row.extents, kept.begin(), std::divides());
  return {
      .inputs = {x},
      .y = view_shape(kept, op.y_strides),
      .terms_per_output = row.count(),
      .compute =
          [x, row, kind = op.kind](const Inputs& in, const Coordinates& at, int64_t /*offset*/) {
            return reduced(terms_of(in.x(), row, offset_in(x, at)), kind,
                           static_cast<double>(row.count()));
          },
      .is_product = false};
}

}  // namespace shapejit::verify
