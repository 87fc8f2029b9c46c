// The CPU's convolution algorithms. Each adds its candidates, if it can do the problem at all.
#pragma once

#include "src/operations/conv2d/geometry.hpp"
#include "src/targets/cpu/model.hpp"
#include "src/targets/cpu/numerics.hpp"
#include "src/targets/cpu/partition.hpp"

namespace shapejit::conv2d {

using cpu::Partition;

/// Takes any problem.
void add_direct_plans(const Geometry& geometry, const cpu::Numerics& numerics, x86::Isa isa,
                      Plans& plans);

/// F(outputs x outputs, 3 x 3).
void add_winograd_plans(const Geometry& geometry, int outputs, x86::Isa isa, Plans& plans);

/// For f32 groups of up to 8 channels.
void add_lanewise_plans(const Geometry& geometry, x86::Isa isa, Plans& plans);

/// Runs a plan for one image on each image in turn, packing that image's filters first.
std::unique_ptr<Plan> for_each_sample(const Geometry& geometry, std::unique_ptr<Plan> one_image);

/// One row of an image, as pixels by channels.
inline x86::MatrixView line_of(const Images& images, int64_t element_bytes = x86::kFloatBytes) {
  return {images.strides.w, images.strides.c, images.block, element_bytes};
}

inline x86::Epilogue float_epilogue(const Conv2d& conv) {
  return cpu::Numerics{DType::f32, DType::f32, x86::Multiply::floats}.epilogue(conv);
}

/// Bytes that a convolution must read and write, its weights aside.
inline double image_bytes(const Geometry& geometry) {
  const Conv2d& conv = geometry.conv;
  return real(conv.x.n * conv.x.c * conv.x.h * conv.x.w) * size_of(conv.dtype) +
         real(geometry.pixels() * conv.k) * size_of(conv.out_dtype.value_or(conv.dtype));
}

}  // namespace shapejit::conv2d
