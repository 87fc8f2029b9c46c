#pragma once

#include "src/operations/conv/cuda/products.hpp"
#include "src/targets/gpu/route.hpp"

namespace shapejit::conv {

/// For a geometry that scatters: a launch for each sublayer.
void add_sublayer_plans(const Geometry& geometry, const Machine& machine, Plans& plans);

/// Of templates/cuda/conv/patched.cu. The product is from product_of().
void add_patched_plans(const Geometry& geometry, const gpu::SharedProduct& product, Plans& plans);

/// Of templates/cuda/conv/channelwise_gradient.cu, if the groups are small. The product's a and b
/// are the windows of x and of dy, and its y has a row for each tap and channel.
void add_channelwise_gradient_plans(const gpu::Route& route, Plans& plans);

}  // namespace shapejit::conv
