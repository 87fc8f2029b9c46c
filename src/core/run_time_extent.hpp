// The one extent that a problem may leave to each call.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "shapejit/problem.hpp"
#include "src/core/formula.hpp"

namespace shapejit {

/// The axes of a `shape` follow first_axis.
enum class detail::Varying : std::uint8_t { none, m, batch, w, queries, keys, first_axis };
using detail::Varying;

constexpr Varying varying_axis(std::size_t index) {
  return static_cast<Varying>(static_cast<std::size_t>(Varying::first_axis) + index);
}
constexpr std::size_t index_of(Varying axis) {
  return static_cast<std::size_t>(axis) - static_cast<std::size_t>(Varying::first_axis);
}

/// The values of such an extent at which the output grows along it.
struct ExtentSteps {
  int64_t with_outputs(int64_t count) const { return least + (count - 1) * step; }
  int64_t outputs_at(int64_t extent) const { return (extent - least) / step + 1; }

  int64_t least = 1, step = 1;
};

struct RunTimeExtent {
  /// A value that a planner looks at, and how much the speed there counts.
  struct Probe {
    int64_t extent;
    double weight;
  };

  RunTimeExtent(Varying which, int64_t typical_extent, ExtentSteps its_steps,
                const std::function<bool(int64_t)>& is_valid);

  Varying axis;
  int64_t typical;
  ExtentSteps steps;
  /// In order, with the typical value among them. A plan must serve every value up to the last.
  std::vector<Probe> probes;
};

/// The normalized problem at any value of its run-time extent, even one that its strides forbid.
template <class Op>
using Resize = std::function<std::pair<Op, SharedFormula>(int64_t extent)>;

}  // namespace shapejit
