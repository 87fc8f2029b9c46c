// The CPU's convolution algorithms. Each adds its candidates, if it can do the problem at all.
#pragma once

#include "src/operations/conv2d/geometry.hpp"
#include "src/targets/cpu/finisher.hpp"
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

/// F(m, r) along the rows, for f32. Only a Conv gets these, as a Conv2d's error is that of a direct
/// sum unless it is 3x3.
void add_row_winograd_plans(const Geometry& geometry, x86::Isa isa, Plans& plans);

/// For f32 groups of up to 8 channels.
void add_lanewise_plans(const Geometry& geometry, x86::Isa isa, Plans& plans);

/// For f32 in nchw, and in nhwc if a group has few filters.
void add_planar_plans(const Geometry& given, x86::Isa isa, Plans& plans);

/// For f32 in nchw, if a group has one channel or a few filters.
void add_stencil_plans(const Geometry& given, x86::Isa isa, Plans& plans);

/// For f32 in nhwc, if a group has many channels and a few filters.
void add_dots_plans(const Geometry& geometry, x86::Isa isa, Plans& plans);

/// For f32 1x1 layers, which are products.
void add_pointwise_plans(const Geometry& given, x86::Isa isa, Plans& plans);

/// A 1x1 convolution does not care where rows end, and one long row wastes less of its last tile.
Geometry with_rows_joined(const Geometry& geometry);

/// Runs a plan for one image on each image in turn, packing that image's filters first.
std::unique_ptr<Plan> for_each_sample(const Geometry& geometry, std::unique_ptr<Plan> one_image);

/// One row of an image, as pixels by channels.
inline x86::MatrixView scanline_of(const Images& images, int64_t element_bytes = x86::kFloatBytes) {
  return {images.strides.w, images.strides.c, images.block, element_bytes};
}

/// A stride that is never taken counts as 1, since it may be too large to multiply.
inline x86::SlidingAxis rows_of(const Geometry& geometry) {
  const Conv2d& conv = geometry.conv;
  const int64_t outputs = geometry.y.extents.h;
  return {outputs,         conv.kernel.h, outputs > 1 ? conv.stride.h : 1,
          conv.dilation.h, conv.pad.top,  conv.x.h};
}

inline x86::SlidingAxis columns_of(const Geometry& geometry) {
  const Conv2d& conv = geometry.conv;
  const int64_t outputs = geometry.y.extents.w;
  return {outputs,         conv.kernel.w, outputs > 1 ? conv.stride.w : 1,
          conv.dilation.w, conv.pad.left, conv.x.w};
}

/// Whether offsets into the padding are small enough to compute, for kernels that read x in place.
inline bool has_modest_padding(const Geometry& geometry) {
  constexpr int64_t kWidestPad = 1 << 10;
  const Padding& pad = geometry.conv.pad;
  return std::max({pad.top, pad.left, pad.bottom, pad.right}) <= kWidestPad;
}

/// The share of all the windows' taps that are inside the image.
double share_inside(const x86::SlidingAxis& axis);

constexpr cpu::Numerics kF32{DType::f32, DType::f32, x86::Multiply::floats};

/// What an algorithm's own kernel does of the epilogue.
inline x86::Epilogue kernels_epilogue(const Geometry& geometry,
                                      const cpu::Numerics& numerics = kF32) {
  const x86::Epilogue whole = numerics.epilogue(geometry.conv);
  return geometry.formula ? cpu::Finisher::kernels_part(whole) : whole;
}

/// Empty if the problem has no formula.
inline std::optional<cpu::Finisher> finisher_of(const Geometry& geometry,
                                                const cpu::Finisher::Sums& sums,
                                                const cpu::Numerics& numerics = kF32,
                                                bool pads = true) {
  if (!geometry.formula) return std::nullopt;
  return cpu::Finisher(geometry.formula, geometry.y,
                       cpu::Finisher::rest_of(numerics.epilogue(geometry.conv)), sums, pads);
}

/// Those that some window reads. A stride may skip rows and, with channels last, pixels.
inline double input_bytes(const Geometry& geometry) {
  const Conv2d& conv = geometry.conv;
  const Nchw& y = geometry.y.extents;
  const int64_t pixel_bytes = std::abs(geometry.x.strides.w) * size_of(conv.dtype);
  return real(conv.x.n * conv.x.c * size_of(conv.dtype)) *
         real(std::min(conv.x.h, y.h * conv.kernel.h)) *
         real(pixel_bytes < x86::kCacheLine ? conv.x.w : std::min(conv.x.w, y.w * conv.kernel.w));
}

inline double output_bytes(const Geometry& geometry) {
  const Conv2d& conv = geometry.conv;
  return real(geometry.pixels() * conv.k) * size_of(conv.out_dtype.value_or(conv.dtype));
}

/// Bytes that a convolution must read and write, its weights aside.
inline double image_bytes(const Geometry& geometry) {
  return input_bytes(geometry) + output_bytes(geometry);
}

}  // namespace shapejit::conv2d
