// The CPU's convolution algorithms, and what they share.
#pragma once

#include "src/conv2d/geometry.hpp"
#include "src/core/cpu_model.hpp"
#include "src/core/plan.hpp"
#include "templates/x86/micro_kernel.hpp"

namespace shapejit::conv2d {

void add_direct_plans(const Geometry& geometry, const CpuModel& cpu, Plans& plans);

/// F(outputs x outputs, 3 x 3), for a 3x3 kernel with no stride or dilation.
void add_winograd_plans(const Geometry& geometry, int outputs, const CpuModel& cpu, Plans& plans);

/// One row of an image, as pixels by channels.
inline x86::MatrixView line_of(const Images& images) {
  return {images.strides.w, images.strides.c, images.block};
}

inline x86::Epilogue epilogue_of(const Conv2d& conv) {
  return {.bias = conv.bias, .residual = conv.residual, .act = conv.act};
}

}  // namespace shapejit::conv2d
