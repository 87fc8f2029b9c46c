#include "src/checking/verify/references/images.hpp"

namespace shapejit::verify {
namespace {

Reference layout_change(const Transpose& op, Layout from, Layout to) {
  const Nchw extents{op.shape[0], op.shape[1], op.shape[2], op.shape[3]};
  const Shape x = image_shape(extents, from, {});
  const Shape y = image_shape(extents, to, {});
  return {.inputs = {x}, .y = y, .source = [=](const Coordinates& at) {
            return image_offset(x, at[0], y.channel(at), at[2], at[3]);
          }};
}

Reference permutation(const Transpose& op) {
  Shape x = Shape::dense(op.shape);
  if (!op.x_strides.empty()) x.strides = op.x_strides;
  const std::size_t rank = op.shape.size();
  Shape seen_from_y;
  for (std::size_t i = 0; i < rank; ++i) {
    const std::size_t axis = op.perm.empty() ? rank - 1 - i : op.perm[i];
    seen_from_y.extents.push_back(x.extents[axis]);
    seen_from_y.strides.push_back(x.strides[axis]);
  }
  Shape y = Shape::dense(seen_from_y.extents);
  if (!op.y_strides.empty()) y.strides = op.y_strides;
  return {.inputs = {x}, .y = y, .source = [=](const Coordinates& at) {
            int64_t offset = 0;
            for (std::size_t i = 0; i < rank; ++i) offset += at[i] * seen_from_y.strides[i];
            return offset;
          }};
}

}  // namespace

template <>
Reference meaning_of(const Transpose& op) {
  return op.from && op.to ? layout_change(op, *op.from, *op.to) : permutation(op);
}

}  // namespace shapejit::verify
