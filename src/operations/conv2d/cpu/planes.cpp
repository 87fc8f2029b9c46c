#include "src/operations/conv2d/cpu/planes.hpp"

#include <xmmintrin.h>

#include <algorithm>
#include <numeric>

#include "src/targets/cpu/partition.hpp"

namespace shapejit::conv2d {
namespace {

void copy_pixels(const float* from, Axis pixels, float* to) {
  // The constant strides let the compiler use vectors.
  if (pixels.stride == 1) {
    std::copy_n(from, pixels.extent, to);
  } else if (pixels.stride == 2) {
    for (int64_t i = 0; i < pixels.extent; ++i) to[i] = from[2 * i];
  } else {
    for (int64_t i = 0; i < pixels.extent; ++i) to[i] = from[i * pixels.stride];
  }
}

/// For channels that lie side by side, and are a multiple of 4.
void transpose_pixels(const float* from, Axis pixels, Axis planes, float* to) {
  const int64_t whole = pixels.extent / 4 * 4;
  for (int64_t pixel = 0; pixel < whole; pixel += 4) {
    for (int64_t c = 0; c < planes.extent; c += 4) {
      __m128 four[4];
      for (int i = 0; i < 4; ++i) four[i] = _mm_loadu_ps(from + (pixel + i) * pixels.stride + c);
      _MM_TRANSPOSE4_PS(four[0], four[1], four[2], four[3]);
      for (int i = 0; i < 4; ++i) _mm_storeu_ps(to + (c + i) * planes.stride + pixel, four[i]);
    }
  }
  for (int64_t pixel = whole; pixel < pixels.extent; ++pixel) {
    for (int64_t c = 0; c < planes.extent; ++c)
      to[c * planes.stride + pixel] = from[pixel * pixels.stride + c];
  }
}

}  // namespace

Planes::PlaneAxis::PlaneAxis(int64_t outputs, int64_t taps, int64_t window_stride,
                             int64_t window_dilation)
    : stride(window_stride),
      dilation(window_dilation),
      phases(std::min(taps, stride / std::gcd(stride, dilation))),
      shift(dilation / std::gcd(stride, dilation)) {
  // Taps that are far apart would stage more pixels between them than they use.
  if (taps * outputs <= phases * (outputs + shift_of(taps - 1))) phases = taps;
  extent = outputs + shift_of(taps - 1);
}

Planes::Planes(const Geometry& geometry, Size2d patch, int lanes)
    : x_(geometry.x),
      pad_(geometry.conv.pad),
      rows_(patch.h, geometry.conv.kernel.h, geometry.conv.stride.h, geometry.conv.dilation.h),
      columns_(patch.w, geometry.conv.kernel.w, geometry.conv.stride.w, geometry.conv.dilation.w),
      run_(round_up((patch.h - 1) * pitch() + patch.w, lanes)),
      channel_stride_(cpu::odd_multiple(staged() + run_ - (patch.h - 1) * pitch() - patch.w, 16)) {}

int64_t Planes::offset_of_tap(int64_t r, int64_t s) const {
  const int64_t plane = rows_.phase_of(r) * columns_.phases + columns_.phase_of(s);
  return (plane * rows_.extent + rows_.shift_of(r)) * pitch() + columns_.shift_of(s);
}

Planes::Range Planes::PlaneAxis::inside(int64_t first_pixel, int64_t image_extent) const {
  const int64_t begin = std::clamp<int64_t>(ceil_div(-first_pixel, stride), 0, extent);
  return {begin, std::clamp<int64_t>(ceil_div(image_extent - first_pixel, stride), begin, extent)};
}

Size2d Planes::border_of(Size2d corner) const {
  constexpr int64_t kNoPadding = -1;
  const auto along = [](const PlaneAxis& axis, int64_t output, int64_t pad, int64_t image_extent) {
    const int64_t first = output * axis.stride - pad;
    const int64_t last =
        first + (axis.phases - 1) * axis.dilation + (axis.extent - 1) * axis.stride;
    return first >= 0 && last < image_extent ? kNoPadding : output;
  };
  return {along(rows_, corner.h, pad_.top, x_.extents.h),
          along(columns_, corner.w, pad_.left, x_.extents.w)};
}

void Planes::stage(const float* x, const Nchw& corner, int64_t channels, float* planes) const {
  const int64_t transposed = x_.strides.c == 1 && x_.strides.w != 1 ? channels / 4 * 4 : 0;
  for (int64_t plane = 0; plane < rows_.phases * columns_.phases;
       ++plane, planes += rows_.extent * pitch()) {
    const int64_t top =
        corner.h * rows_.stride + plane / columns_.phases * rows_.dilation - pad_.top;
    const int64_t left =
        corner.w * columns_.stride + plane % columns_.phases * columns_.dilation - pad_.left;
    const Range rows = rows_.inside(top, x_.extents.h);
    const Range columns = columns_.inside(left, x_.extents.w);
    if (rows.begin == rows.end || columns.begin == columns.end) continue;
    const Axis pixels{columns.end - columns.begin,
                      columns.end - columns.begin > 1 ? columns_.stride * x_.strides.w : 0};
    const float* const from = x + x_.offset(corner.n, corner.c, top + rows.begin * rows_.stride,
                                            left + columns.begin * columns_.stride);
    const int64_t row_stride = rows.end - rows.begin > 1 ? rows_.stride * x_.strides.h : 0;
    float* const to = planes + rows.begin * pitch() + columns.begin;
    for (int64_t row = 0; transposed > 0 && row < rows.end - rows.begin; ++row)
      transpose_pixels(from + row * row_stride, pixels, {transposed, channel_stride_},
                       to + row * pitch());
    for (int64_t c = transposed; c < channels; ++c) {
      for (int64_t row = 0; row < rows.end - rows.begin; ++row)
        copy_pixels(from + c * x_.strides.c + row * row_stride, pixels,
                    to + c * channel_stride_ + row * pitch());
    }
  }
}

}  // namespace shapejit::conv2d
