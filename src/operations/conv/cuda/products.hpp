// States a convolution's operands as the views of a product.
#pragma once

#include "src/operations/conv/phases.hpp"
#include "src/targets/gpu/product.hpp"

namespace shapejit::conv {

/// With the channels of one group, and a window of one pixel.
gpu::View input_view(const Volumes& volumes, const Conv& conv, int64_t alignment);
gpu::View output_view(const Volumes& volumes, const Conv& conv, DType dtype, int64_t alignment);

void set_window(gpu::View& view, const std::array<Slide, kAxes>& window);

/// A forward layer is this product. Of any other, only the types and the tensors are right.
gpu::Product product_of(const Geometry& geometry, const Machine& machine);

/// Takes the slices of volumes as images if the window has no depth, since more templates take
/// those.
gpu::SharedProduct flattened(gpu::Product product);

}  // namespace shapejit::conv
