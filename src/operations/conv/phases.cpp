#include "src/operations/conv/phases.hpp"

#include <algorithm>
#include <numeric>

namespace shapejit::conv {
namespace {

constexpr int64_t kMostSublayers = 1 << 16;

/// Gives the phase just the inputs and the padding that its windows span. The first window starts
/// at `start`, which may be outside the input.
Phase placed(Phase phase, int64_t start, int64_t all_inputs) {
  phase.start = start;
  const int64_t end = start + phase.outputs - 1 + phase.slide.reach();
  phase.first_input = std::max<int64_t>(start, 0);
  phase.inputs = std::min(end, all_inputs) - phase.first_input;
  phase.slide.before = phase.first_input - start;
  phase.slide.after = std::max<int64_t>(end - all_inputs, 0);
  phase.is_idle = phase.outputs <= 0 || phase.inputs <= 0;
  if (!phase.is_idle) return phase;
  phase.outputs = 1;
  phase.inputs = phase.slide.reach();
  phase.slide.before = phase.slide.after = 0;
  return phase;
}

/// Output o gets input i through tap r if o = i * stride + r * dilation - before.
std::vector<Phase> phases_of(const Slide& slide, int64_t inputs, int64_t outputs) {
  const int64_t common = std::gcd(slide.stride, slide.dilation);
  const int64_t period = slide.stride / common;
  std::vector<Phase> phases;
  for (int64_t tap = 0; tap < std::min(slide.taps, period); ++tap) {
    const int64_t taps = ceil_div(slide.taps - tap, period);
    // The last tap meets the earliest input.
    const int64_t last_tap = tap + (taps - 1) * period;
    const int64_t shift = last_tap * slide.dilation - slide.before;
    const int64_t first = (shift % slide.stride + slide.stride) % slide.stride;
    phases.push_back(
        placed({.first_output = first,
                .outputs = first < outputs ? ceil_div(outputs - first, slide.stride) : 0,
                .slide = {taps, 1, taps > 1 ? slide.dilation / common : 1},
                .first_tap = last_tap,
                .tap_step = -period},
               (first - shift) / slide.stride, inputs));
  }
  return phases;
}

int64_t merged_outputs(const Slide& slide, int64_t outputs) {
  return ceil_div(outputs + slide.before % slide.stride, slide.stride);
}

/// Those with the same number of taps have the same windows, if the padding is not cut off.
std::vector<Phase> merged_phases_of(const Slide& slide, int64_t inputs, int64_t outputs) {
  std::vector<Phase> phases;
  const int64_t longer = slide.taps % slide.stride;
  for (const auto& [first, end] :
       {std::pair<int64_t, int64_t>(0, longer), {longer, slide.stride}}) {
    if (first == end || first >= slide.taps) continue;
    const int64_t taps = ceil_div(slide.taps - first, slide.stride);
    phases.push_back(placed({.first_output = first - slide.before % slide.stride,
                             .outputs = merged_outputs(slide, outputs),
                             .slide = {taps},
                             .first_tap = first + (taps - 1) * slide.stride,
                             .tap_step = -slide.stride,
                             .merged = end - first},
                            slide.before / slide.stride - (taps - 1), inputs));
  }
  return phases;
}

}  // namespace

Phases::Phases(const Geometry& geometry, bool merges) : are_merged(merges) {
  double count = 1;
  for (std::size_t axis = 0; axis < kAxes; ++axis) {
    const Slide& slide = geometry.window[axis];
    const int64_t inputs = geometry.in.size[axis];
    const int64_t outputs = geometry.out.size[axis];
    if (!geometry.scatters()) {
      along[axis] = {
          {.outputs = outputs, .inputs = inputs, .slide = slide, .start = -slide.before}};
      continue;
    }
    count *= real(std::min(slide.taps, slide.stride));
    require<UnsupportedProblem>(count <= kMostSublayers, "stride",
                                "the taps fall into more than {} phases", kMostSublayers);
    const bool is_merged = merges && axis == kWidth;
    along[axis] = (is_merged ? merged_phases_of : phases_of)(slide, inputs, outputs);
    if (is_merged) margin = slide.before % slide.stride;
    output_step[axis] = slide.stride;
    int64_t covered = 0;
    for (const Phase& phase : along[axis]) covered += phase.is_idle ? 0 : phase.merged;
    has_gaps[axis] = covered < (is_merged ? slide.stride : std::min(slide.stride, outputs));
  }
}

bool Phases::may_merge(const Geometry& geometry) {
  constexpr int64_t kMostFilters = 64;
  constexpr int64_t kManyPhases = 8;
  const Slide& slide = geometry.window[kWidth];
  return geometry.scatters() && geometry.conv.groups == 1 && slide.dilation == 1 &&
         slide.stride > 1 && slide.stride <= std::min(kMostSublayers, 2 * slide.taps) &&
         slide.taps > 1 && slide.stride * geometry.out.c <= kMaxExtent &&
         (geometry.out.c <= kMostFilters || slide.stride >= kManyPhases);
}

Volumes Phases::room_for_sums(const Geometry& geometry, int64_t n, int64_t slices) const {
  const Slide& slide = geometry.window[kWidth];
  Sizes size = geometry.out.size;
  size[kDepth] = slices;
  if (are_merged) size[kWidth] = merged_outputs(slide, size[kWidth]) * slide.stride;
  return Volumes::dense(n, geometry.out.c, size,
                        are_merged || geometry.conv.layout == Layout::nhwc);
}

SublayerFilters::SublayerFilters(const Geometry& geometry, const Sublayer& sublayer)
    : Filters(geometry.filters), merged_step(taps[kWidth]) {
  for (std::size_t axis = 0; axis < kAxes; ++axis) {
    origin += sublayer[axis].first_tap * taps[axis];
    taps[axis] *= sublayer[axis].slide.taps > 1 ? sublayer[axis].tap_step : 1;
  }
}

Sizes firsts_of(const Sublayer& sublayer, int64_t Phase::* first) {
  return {sublayer[kDepth].*first, sublayer[kHeight].*first, sublayer[kWidth].*first};
}

}  // namespace shapejit::conv
