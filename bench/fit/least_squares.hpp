#pragma once

#include <functional>
#include <vector>

namespace shapejit::bench {

using Numbers = std::vector<double>;
using Residuals = std::function<Numbers(const Numbers& parameters)>;

struct Solution {
  Numbers parameters;
  Numbers errors;  ///< Standard errors, if the residuals are independent.
};

/// Minimizes the sum of the squared residuals by Levenberg and Marquardt's method. A change of
/// 0.01 should be a small one for every parameter.
Solution least_squares(const Residuals& residuals, Numbers start, int iterations);

}  // namespace shapejit::bench
