#include "src/operations/conv/cpu/depthwise_gradient.hpp"

#include <algorithm>

namespace shapejit::conv {

using x86::kFloatBytes;
using x86::Range;

DepthwiseGradient::DepthwiseGradient(const GradientBlocking& blocking, int64_t next_tap)
    : b_(blocking), next_tap_(next_tap) {
  const Slide& slide = b_.geometry.window[kWidth];
  for (int64_t part = 0; part < b_.pixels.count(); ++part) {
    std::vector<x86::LaneProducts::Run> runs;
    for (int64_t i = 0; i < b_.pixels.size(part); ++i) {
      const auto [first, end] =
          Range::inside((b_.pixels.begin(part) + i) * slide.stride - slide.before, slide.dilation,
                        slide.taps, b_.geometry.in.size[kWidth]);
      if (runs.empty() || runs.back().first_tap != first || runs.back().end_tap != end)
        runs.push_back({0, first, end});
      ++runs.back().pixels;
    }
    cut_of_part_.push_back(std::ranges::find(cuts_, runs) - cuts_.begin());
    if (cut_of_part_.back() == std::ssize(cuts_)) cuts_.push_back(runs);
  }
}

Range DepthwiseGradient::scanlines_of(int64_t part, int64_t row) const {
  const Slide& slide = b_.geometry.window[kHeight];
  return Range::inside(
      b_.scanlines.begin(part) * slide.stride - slide.before + row * slide.dilation, slide.stride,
      b_.scanlines.size(part), b_.geometry.in.size[kHeight]);
}

void DepthwiseGradient::emit(x86::Assembler& a, int64_t channels, int64_t images) {
  const Geometry& g = b_.geometry;
  const Strides& x = g.in.strides;
  const Strides& dy = g.out.strides;
  const auto loop_along = [&](SpatialAxis axis, int64_t count) {
    return x86::LaneProducts::Loop{count, g.window[axis].stride * x.along[axis] * kFloatBytes,
                                   dy.along[axis] * kFloatBytes};
  };
  const Slide& across = g.window[kWidth];
  const x86::LaneProducts::Loop pixel = loop_along(kWidth, 1);
  for (int64_t index = 0; index < b_.scanlines.count() * g.window[kHeight].taps; ++index) {
    const int64_t scanlines =
        scanlines_of(index % b_.scanlines.count(), index / b_.scanlines.count()).size();
    for (int64_t cut = 0; cut < std::ssize(cuts_) && scanlines > 0; ++cut) {
      const auto [place, is_new] = functions_.insert({{channels, images, scanlines, cut}, 0});
      if (!is_new) break;
      place->second = emit_lane_products(
          a, {.vectors = channels / b_.vectors.lanes(),
              .taps = {across.taps, across.dilation * x.along[kWidth] * kFloatBytes},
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
  for (int64_t row = 0; row < kernel[kHeight]; ++row) {
    const Range scanlines = scanlines_of(patch.scanlines, row);
    if (scanlines.size() == 0) continue;
    auto* const multiply = code.function_at<x86::LaneProductsFunction>(functions_.at(
        {channels, b_.images.size(patch.images), scanlines.size(), cut_of_part_[patch.pixels]}));
    const Sizes corner{patch.depth, b_.scanlines.begin(patch.scanlines) + scanlines.begin,
                       b_.pixels.begin(patch.pixels)};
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
