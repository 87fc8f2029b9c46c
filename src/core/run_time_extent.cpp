#include "src/core/run_time_extent.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

namespace shapejit {

RunTimeExtent::RunTimeExtent(Varying which, int64_t typical_extent, ExtentSteps its_steps,
                             const std::function<bool(int64_t)>& is_valid)
    : axis(which), typical(typical_extent), steps(its_steps) {
  const int64_t usual = steps.outputs_at(typical);
  const int64_t planned = std::max<int64_t>(4 * usual, axis == Varying::batch ? 64 : 4096);
  // Strides that are written out may allow less.
  const auto beyond = std::views::iota(typical, steps.with_outputs(4 * planned + 1));
  const int64_t promised = *std::ranges::prev(std::ranges::partition_point(beyond, is_valid));
  std::set extents = {typical, promised};
  for (int64_t outputs = 1; outputs <= planned; outputs *= 2) {
    extents.insert(steps.with_outputs(outputs));
    extents.insert(steps.with_outputs(std::min(outputs + outputs / 2, planned)));
  }
  // A long signal is seldom followed by one of a few samples, but one row often follows many.
  const double octaves_that_halve = axis == Varying::w ? 4 : 16;
  constexpr double kOfTypical = 6;
  constexpr double kOfPromised = 0.1;
  for (const int64_t extent : extents) {
    if (extent > promised) break;
    const double octaves = std::log2(real(steps.outputs_at(extent)) / real(usual));
    probes.push_back({extent, extent == typical ? kOfTypical
                              : extent == promised
                                  ? kOfPromised
                                  : std::exp2(-std::pow(octaves / octaves_that_halve, 2))});
  }
}

}  // namespace shapejit
