// Where the elements of a batch of images lie.
#pragma once

#include "src/checking/verify/reference.hpp"

namespace shapejit::verify {

inline Shape image_shape(const Nchw& extents, Layout layout, const std::optional<Nchw>& view) {
  const auto [n, c, h, w] = extents;
  const int64_t block = layout == Layout::nchw8 ? 8 : layout == Layout::nchw4 ? 4 : 1;
  Shape shape = Shape::dense({n, (c + block - 1) / block, h, w, block});
  if (layout == Layout::nhwc) shape.strides = {h * w * c, 1, w * c, c, 1};
  if (view) shape.strides = {view->n, view->c, view->h, view->w, 1};
  shape.channels = c;
  return shape;
}

inline int64_t image_offset(const Shape& shape, int64_t n, int64_t c, int64_t h, int64_t w) {
  const int64_t block = shape.extents[4];
  const int64_t channel =
      block == 1 ? c * shape.strides[1] : c / block * shape.strides[1] + c % block;
  return n * shape.strides[0] + channel + h * shape.strides[2] + w * shape.strides[3];
}

}  // namespace shapejit::verify
