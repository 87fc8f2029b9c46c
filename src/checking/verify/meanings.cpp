#include "src/checking/verify/meanings.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <stdexcept>
#include <string>

namespace shapejit::verify {
namespace {

using Arguments = const Real*;
constexpr bool kTurns = true;
constexpr double kRoughSineError = 16;

bool is_periodic(std::string_view name) {
  return name == "sin" || name == "cos";
}

Real sigmoid(Real x) {
  return 1 / (1 + std::exp(-x));
}

Real hsigmoid(Real x) {
  return std::clamp<Real>(x + 3, 0, 6) / 6;
}

Real softplus(Real x) {
  return x > 50 ? x : std::log1p(std::exp(x));
}

Real gelu(Real x) {
  return std::isinf(x) ? std::max<Real>(x, 0) : x * std::erfc(-x / std::numbers::sqrt2_v<Real>) / 2;
}

Real gelu_tanh(Real x) {
  return x *
         (1 + std::tanh(std::sqrt(2 / std::numbers::pi_v<Real>) * (x + 0.044715L * x * x * x))) / 2;
}

// clang-format off
constexpr Meaning kMeanings[] = {
    {"+", 2, [](Arguments x) { return x[0] + x[1]; }, 1},
    {"-", 2, [](Arguments x) { return x[0] - x[1]; }, 1},
    {"*", 2, [](Arguments x) { return x[0] * x[1]; }, 1},
    {"/", 2, [](Arguments x) { return x[0] / x[1]; }, 4},
    {"-", 1, [](Arguments x) { return -x[0]; }},
    {"<", 2, [](Arguments x) -> Real { return x[0] < x[1] ? 1 : 0; }},
    {"<=", 2, [](Arguments x) -> Real { return x[0] <= x[1] ? 1 : 0; }},
    {">", 2, [](Arguments x) -> Real { return x[0] > x[1] ? 1 : 0; }},
    {">=", 2, [](Arguments x) -> Real { return x[0] >= x[1] ? 1 : 0; }},
    {"==", 2, [](Arguments x) -> Real { return x[0] == x[1] ? 1 : 0; }},
    {"!=", 2, [](Arguments x) -> Real { return x[0] != x[1] ? 1 : 0; }},
    {"where", 3, [](Arguments x) { return x[0] != 0 ? x[1] : x[2]; }},
    {"min", 2, [](Arguments x) { return x[0] < x[1] || std::isnan(x[0]) ? x[0] : x[1]; }},
    {"max", 2, [](Arguments x) { return x[0] > x[1] || std::isnan(x[0]) ? x[0] : x[1]; }},
    {"abs", 1, [](Arguments x) { return std::abs(x[0]); }},
    {"exp", 1, [](Arguments x) { return std::exp(x[0]); }, 6},
    {"log", 1, [](Arguments x) { return std::log(x[0]); }, 6},
    {"sqrt", 1, [](Arguments x) { return std::sqrt(x[0]); }, 2},
    {"rsqrt", 1, [](Arguments x) { return 1 / std::sqrt(x[0]); }, 4},
    {"tanh", 1, [](Arguments x) { return std::tanh(x[0]); }, 6},
    {"erf", 1, [](Arguments x) { return std::erf(x[0]); }, 8},
    {"sin", 1, [](Arguments x) { return std::sin(x[0]); }, 0, 4, kTurns},
    {"cos", 1, [](Arguments x) { return std::cos(x[0]); }, 0, 4, kTurns},
    {"relu", 1, [](Arguments x) { return std::max<Real>(x[0], 0); }},
    {"relu6", 1, [](Arguments x) { return std::clamp<Real>(x[0], 0, 6); }},
    {"leaky_relu", 2, [](Arguments x) { return x[0] < 0 ? x[0] * x[1] : x[0]; }, 1},
    {"elu", 1, [](Arguments x) { return x[0] < 0 ? std::expm1(x[0]) : x[0]; }, 4},
    {"sigmoid", 1, [](Arguments x) { return sigmoid(x[0]); }, 0, 3},
    {"silu", 1, [](Arguments x) { return x[0] * sigmoid(x[0]); }, 3, 3, kTurns},
    {"hsigmoid", 1, [](Arguments x) { return hsigmoid(x[0]); }, 0, 1},
    {"hswish", 1, [](Arguments x) { return x[0] * hsigmoid(x[0]); }, 3, 1, kTurns},
    {"gelu", 1, [](Arguments x) { return gelu(x[0]); }, 3, 4, kTurns},
    {"gelu_tanh", 1, [](Arguments x) { return gelu_tanh(x[0]); }, 3, 3, kTurns},
    {"softplus", 1, [](Arguments x) { return softplus(x[0]); }, 3, 3},
    {"mish", 1, [](Arguments x) { return x[0] * std::tanh(softplus(x[0])); }, 5, 3, kTurns},
};
// clang-format on

/// Where a function that does not turn has its extremes: at the ends, at 0, and where a
/// comparison's two sides meet.
class Samples {
 public:
  Samples() = default;
  Samples(const Interval& own, std::span<const Interval> all) {
    add(own.low);
    if (own.low == own.high) return;
    add(own.high);
    if (own.is_anything()) add(std::numeric_limits<Real>::quiet_NaN());
    const auto add_if_inside = [&](Real point) {
      if (own.low < point && point < own.high) add(point);
    };
    add_if_inside(0);
    for (const Interval& other : all) add_if_inside(other.low);
  }

  const Real* begin() const { return points_.data(); }
  const Real* end() const { return points_.data() + count_; }

 private:
  void add(Real point) { points_[count_++] = point; }

  std::array<Real, 8> points_{};
  int count_ = 0;
};

}  // namespace

Precision Precision::of(DType dtype) {
  const auto of_limits = [&](auto limits) {
    return Precision{limits.epsilon() / 2, limits.min(), limits.max(), type_of(dtype).is_half()};
  };
  return dtype == DType::f64 ? of_limits(std::numeric_limits<double>())
                             : of_limits(std::numeric_limits<float>());
}

Real Meaning::allowed_error(Real result, const Precision& precision) const {
  if (relative_error == 0 && absolute_error == 0) return 0;
  return precision.roundoff *
             (relative_error * std::abs(result) +
              (precision.is_rough && is_periodic(name) ? kRoughSineError : absolute_error)) +
         2 * precision.least_normal;
}

bool Meaning::is_out_of_range(const Real* arguments, const Precision& precision) const {
  if (is_periodic(name)) return std::abs(arguments[0]) * precision.roundoff >= 0.25;
  if (name != "/" || !precision.is_rough || !std::isnormal(arguments[1])) return false;
  return std::min(std::abs(arguments[1]), 1 / std::abs(arguments[1])) < precision.least_normal;
}

Interval Meaning::operator()(std::span<const Interval> arguments,
                             const Precision& precision) const {
  std::array<Samples, 3> samples;
  for (int i = 0; i < 3; ++i) samples[i] = {i < arity ? arguments[i] : Interval{0, 0}, arguments};
  // A chord is this near to the curve.
  const Real bulge = turns ? arguments[0].radius() * arguments[0].radius() / 2 : 0;
  Interval result{Interval::kInfinity, -Interval::kInfinity};
  for (const Real x : samples[0]) {
    for (const Real y : samples[1]) {
      for (const Real z : samples[2]) {
        const std::array point{x, y, z};
        if (is_out_of_range(point.data(), precision)) return Interval::anything();
        const Real value = exact(point.data());
        const Real error = allowed_error(value, precision) + bulge;
        if (!(std::abs(value) + error <= precision.largest)) return Interval::anything();
        result = {std::min(result.low, value - error), std::max(result.high, value + error)};
      }
    }
  }
  return result;
}

const Meaning& meaning_of_function(std::string_view name, int arity) {
  const Meaning* found = std::ranges::find_if(
      kMeanings, [&](const Meaning& one) { return one.name == name && one.arity == arity; });
  if (found == std::end(kMeanings))
    throw std::logic_error("the reference has no meaning for " + std::string(name));
  return *found;
}

}  // namespace shapejit::verify
