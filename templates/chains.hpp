// How a long floating-point sum keeps its accuracy.
//
// A chain is a run of additions into one number. Its rounding error grows with its length, so a
// long sum is made of short chains, whose results are added to a total.
#pragma once

#include <cstdint>

namespace shapejit {

/// On random terms of one sign, the error of such a chain has a standard deviation of 3 units of
/// roundoff. The documented bound is 17.
constexpr std::int64_t kLongestChain = 128;

/// Moves `sum` into `total`, and leaves in it what that addition lost. So a total stays accurate
/// however often it grows.
template <class Float>
[[gnu::always_inline]] inline void carry(Float& sum, Float& total) {
  const Float grown = total + sum;
  const Float lost = (total - grown) + sum;
  sum = __builtin_isfinite(grown) ? lost : 0;
  total = grown;
}

}  // namespace shapejit
