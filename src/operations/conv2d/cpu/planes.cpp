#include "src/operations/conv2d/cpu/planes.hpp"

#include <immintrin.h>

#include <algorithm>
#include <numeric>

#include "src/targets/cpu/partition.hpp"

namespace shapejit::conv2d {
namespace {

/// Eight pixels, of which none after the last is read.
template <int kStride>
[[gnu::target("avx2")]] __m256 eight_pixels(const float* from) {
  if constexpr (kStride == 1) {
    return _mm256_loadu_ps(from);
  } else if constexpr (kStride == 2) {
    const __m256 mixed = _mm256_shuffle_ps(_mm256_loadu_ps(from), _mm256_loadu_ps(from + 7),
                                           _MM_SHUFFLE(3, 1, 2, 0));
    return _mm256_castpd_ps(
        _mm256_permute4x64_pd(_mm256_castps_pd(mixed), _MM_SHUFFLE(3, 1, 2, 0)));
  } else {
    const auto pixel = [from](int64_t i) { return from[i * kStride]; };
    return _mm256_setr_ps(pixel(0), pixel(1), pixel(2), pixel(3), pixel(4), pixel(5), pixel(6),
                          pixel(7));
  }
}

struct Rectangle {
  Axis rows, pixels;
  int64_t pitch;  ///< Of the copy.
  int64_t ahead;  ///< From a pixel to one that is to be fetched meanwhile.
};

/// A stride of 0 stands for any.
template <int kStride>
[[gnu::target("avx2")]] void copy_rows(const float* from, const Rectangle& shape, float* to) {
  const auto [rows, pixels, pitch, ahead] = shape;
  for (int64_t row = 0; row < rows.extent; ++row, from += rows.stride, to += pitch) {
    if (kStride == 0 || pixels.extent < 8) {
      __builtin_prefetch(from + ahead);
      for (int64_t i = 0; i < pixels.extent; ++i) to[i] = from[i * pixels.stride];
      continue;
    }
    for (int64_t i = 0; i < pixels.extent; i += 8) {
      const int64_t first = std::min(i, pixels.extent - 8);
      __builtin_prefetch(from + first * kStride + ahead);
      if (kStride > 2) __builtin_prefetch(from + (first + 4) * kStride + ahead);
      _mm256_storeu_ps(to + first, eight_pixels<kStride>(from + first * kStride));
    }
  }
}

void copy_plane(const float* from, const Rectangle& shape, float* to) {
  const int64_t stride = shape.pixels.stride;
  (stride == 1   ? copy_rows<1>
   : stride == 2 ? copy_rows<2>
   : stride == 4 ? copy_rows<4>
                 : copy_rows<0>)(from, shape, to);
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
    const x86::Range rows = rows_.inside(top, x_.extents.h);
    const x86::Range columns = columns_.inside(left, x_.extents.w);
    if (rows.size() == 0 || columns.size() == 0) continue;
    const Axis pixels{columns.size(), columns.size() > 1 ? columns_.stride * x_.strides.w : 0};
    const float* const from = x + x_.offset(corner.n, corner.c, top + rows.begin * rows_.stride,
                                            left + columns.begin * columns_.stride);
    const int64_t row_stride = rows.size() > 1 ? rows_.stride * x_.strides.h : 0;
    float* const to = planes + rows.begin * pitch() + columns.begin;
    for (int64_t row = 0; transposed > 0 && row < rows.size(); ++row)
      transpose_pixels(from + row * row_stride, pixels, {transposed, channel_stride_},
                       to + row * pitch());
    // Far enough ahead for memory's latency, in a later plane.
    constexpr int64_t kLeastAhead = 512;
    const int64_t planes_ahead = ceil_div(kLeastAhead, rows.size() * columns.size());
    const Rectangle shape{{rows.size(), row_stride}, pixels, pitch(), planes_ahead * x_.strides.c};
    for (int64_t c = transposed; c < channels; ++c)
      copy_plane(from + c * x_.strides.c, shape, to + c * channel_stride_);
  }
}

}  // namespace shapejit::conv2d
