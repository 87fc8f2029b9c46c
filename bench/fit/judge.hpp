// Sets the planners' estimates beside measurements, to fit coefficients and to judge them.
#pragma once

#include "bench/fit/coefficients.hpp"
#include "bench/fit/measurements.hpp"

namespace shapejit::bench {

/// Every so many problems, one is left out of the fit.
constexpr std::size_t kHeldOutEvery = 4;

/// Starts from the given values. One that the measurements say little of stays near its own.
Coefficients fit(const Measurements& measurements, const Coefficients& start);

struct Regret {
  const MeasuredProblem* problem;
  bool is_held_out;
  std::string chosen, fastest;
  /// The time of the default plan over that of the fastest; 0 if the default was not measured.
  double ratio;
};

std::vector<Regret> regrets(const Measurements& measurements, const Coefficients& coefficients);

}  // namespace shapejit::bench
