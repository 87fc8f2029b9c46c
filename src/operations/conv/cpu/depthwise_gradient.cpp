#include "src/operations/conv/cpu/depthwise_gradient.hpp"

#include <algorithm>
#include <ranges>

namespace shapejit::conv {

using x86::kFloatBytes;
using x86::Range;

namespace {

/// Cuts one part of an axis wherever the taps inside x change.
std::vector<x86::LaneProducts::Run> runs_of(const Geometry& geometry, SpatialAxis axis,
                                            const cpu::Partition& parts, int64_t part) {
  const Slide& slide = geometry.window[axis];
  std::vector<x86::LaneProducts::Run> runs;
  for (int64_t i = 0; i < parts.size(part); ++i) {
    const auto [first, end] = Range::inside((parts.begin(part) + i) * slide.stride - slide.before,
                                            slide.dilation, slide.taps, geometry.in.size[axis]);
    if (runs.empty() || runs.back().first_tap != first || runs.back().end_tap != end)
      runs.push_back({0, first, end});
    ++runs.back().pixels;
  }
  return runs;
}

}  // namespace

DepthwiseGradient::DepthwiseGradient(const GradientBlocking& blocking, int64_t next_tap)
    : b_(blocking), next_tap_(next_tap) {
  for (int64_t part = 0; part < b_.scanlines.count(); ++part)
    bands_.push_back(runs_of(b_.geometry, kHeight, b_.scanlines, part));
  for (int64_t part = 0; part < b_.pixels.count(); ++part) {
    const Runs runs = runs_of(b_.geometry, kWidth, b_.pixels, part);
    cut_of_part_.push_back(std::ranges::find(cuts_, runs) - cuts_.begin());
    if (cut_of_part_.back() == std::ssize(cuts_)) cuts_.push_back(runs);
  }
}

void DepthwiseGradient::emit(x86::Assembler& a, int64_t channels, int64_t images) {
  const Geometry& g = b_.geometry;
  const Strides& x = g.in.strides;
  const Strides& dy = g.out.strides;
  const auto loop_along = [&](SpatialAxis axis, int64_t count) {
    return x86::LaneProducts::Loop{count, g.window[axis].stride * x.along[axis] * kFloatBytes,
                                   dy.along[axis] * kFloatBytes};
  };
  const auto taps_along = [&](SpatialAxis axis, int64_t count) {
    return x86::MicroKernel::Taps{count, g.window[axis].dilation * x.along[axis] * kFloatBytes};
  };
  const x86::LaneProducts::Loop pixel = loop_along(kWidth, 1);
  for (const auto& [scanlines, first_row, end_row] : std::views::join(bands_)) {
    const int64_t rows = end_row - first_row;
    for (int64_t cut = 0; cut < std::ssize(cuts_) && rows > 0; ++cut) {
      const auto [place, is_new] = functions_.insert({{channels, images, scanlines, rows, cut}, 0});
      if (!is_new) break;
      place->second =
          emit_lane_products(a, {.vectors = channels / b_.vectors.lanes(),
                                 .rows = taps_along(kHeight, rows),
                                 .taps = taps_along(kWidth, g.window[kWidth].taps),
                                 .sums_tap_bytes = next_tap_ * kFloatBytes,
                                 .images = {images, x.n * kFloatBytes, dy.n * kFloatBytes},
                                 .scanlines = loop_along(kHeight, scanlines),
                                 .runs = cuts_[cut],
                                 .x_pixel_bytes = pixel.x_bytes,
                                 .dy_pixel_bytes = pixel.dy_bytes});
    }
  }
}

void DepthwiseGradient::add(const x86::CodeBlock& code, const Call& call, int64_t first_channel,
                            int64_t channels, const GradientBlocking::Patch& patch,
                            float* sums) const {
  const Geometry& g = b_.geometry;
  const Sizes kernel = g.kernel();
  const int64_t n = b_.images.begin(patch.images);
  const auto input = [&](SpatialAxis axis, int64_t output, int64_t tap) {
    const Slide& slide = g.window[axis];
    return output * slide.stride - slide.before + tap * slide.dilation;
  };
  const Range deep = Range::inside(input(kDepth, patch.depth, 0), g.window[kDepth].dilation,
                                   kernel[kDepth], g.in.size[kDepth]);
  int64_t next = b_.scanlines.begin(patch.scanlines);
  for (const auto& [scanlines, row, end_row] : bands_[patch.scanlines]) {
    const Sizes corner{patch.depth, std::exchange(next, next + scanlines),
                       b_.pixels.begin(patch.pixels)};
    if (end_row <= row) continue;
    auto* const multiply = code.function_at<x86::LaneProductsFunction>(
        functions_.at({channels, b_.images.size(patch.images), scanlines, end_row - row,
                       cut_of_part_[patch.pixels]}));
    const int64_t dy = n * g.out.strides.n + first_channel + g.out.strides.offset(corner);
    for (int64_t tap = deep.begin; tap < deep.end; ++tap) {
      const int64_t x = n * g.in.strides.n + first_channel +
                        g.in.strides.offset({input(kDepth, corner[kDepth], tap),
                                             input(kHeight, corner[kHeight], row),
                                             input(kWidth, corner[kWidth], 0)});
      multiply(call.x() + x * kFloatBytes, call.input(1) + dy * kFloatBytes,
               sums + (tap * kernel[kHeight] + row) * kernel[kWidth] * next_tap_);
    }
  }
}

}  // namespace shapejit::conv
