#include "templates/expression/approximations.hpp"

#include <cmath>
#include <limits>
#include <numbers>
#include <span>

namespace shapejit::expression {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

int by_precision(const Value& x, int f32, int f64) {
  return x.builder().is_f64() ? f64 : f32;
}

double rounded(const Value& like, long double number) {
  return like.builder().is_f64() ? static_cast<double>(number) : static_cast<float>(number);
}

double factorial(int n) {
  return n > 1 ? n * factorial(n - 1) : 1;
}

/// The sum of coefficient(i) x^i, for i up to `degree`.
template <class Coefficient>
Value polynomial(Value x, int degree, const Coefficient& coefficient) {
  Value sum = coefficient(degree);
  for (int i = degree - 1; i >= 0; --i) sum = multiply_add(sum, x, coefficient(i));
  return sum;
}

/// The same for a list of coefficients, the constant one first.
Value polynomial(Value x, std::initializer_list<double> coefficients) {
  return polynomial(x, static_cast<int>(coefficients.size()) - 1,
                    [&](int i) { return std::data(coefficients)[i]; });
}

/// Adding this rounds a number to a whole one, which lands in the low bits of the sum.
double rounder(const Value& like) {
  return std::ldexp(1.5, like.builder().fraction_bits());
}

/// Likewise, and shifting the sum's low bits to the exponent's place gives that power of 2.
double exponent_rounder(const Value& like) {
  return rounder(like) + like.builder().exponent_bias();
}

Value with_sign_of(Value signed_value, Value magnitude) {
  return magnitude | (signed_value & -0.0);
}

/// log((1 + s) / (1 - s)).
Value twice_atanh(Value s, int degree) {
  return s * polynomial(s * s, degree, [](int i) { return 2.0 / (2 * i + 1); });
}

/// x - turns period, where the period is pi or twice that.
Value reduced(Value x, Value turns, double period_over_pi) {
  const double high = rounded(x, std::numbers::pi_v<long double>);
  // What a double lacks of pi, to more places than a long double has.
  const double low = (std::numbers::pi - high) + 1.2246467991473532e-16;
  return multiply_add(turns, -low * period_over_pi, multiply_add(turns, -high * period_over_pi, x));
}

Value unless_too_large(Value angle, Value result) {
  return select(less(abs(angle), std::ldexp(0.5, angle.builder().fraction_bits())), result, kNan);
}

Value in_hardware(Primitive which, Value x) {
  const Value turns = multiply_add(x, std::numbers::inv_pi / 2, rounder(x)) - rounder(x);
  return unless_too_large(x, Builder::apply(which, {reduced(x, turns, 2)}));
}

/// The sine of x - turns pi, with its sign turned if the low bit of `odd` is set.
Value reduced_sine(Value x, Value turns, Value odd) {
  const Value r = reduced(x, turns, 1);
  const Value squared = r * r;
  const Value series = polynomial(squared, by_precision(x, 5, 10), [](int i) {
    return (i % 2 == 0 ? -1 : 1) / factorial(2 * i + 3);
  });
  const Value sine = clamp(multiply_add(r * squared, series, r), -1, 1);
  return unless_too_large(x, sine ^ (odd << by_precision(x, 31, 63)));
}

// These forms are for f32 alone. Their coefficients minimize the largest relative error over the
// range that they serve.

Value exp2_near_0_in_f32(Value x) {
  return polynomial(x, {1, 0.693147004, 0.240222424, 0.0555073358, 0.00967151299, 0.00132647273});
}

Value exp2_in_range(Value x) {
  const Builder& builder = x.builder();
  const Value whole = x + exponent_rounder(x);
  const Value fraction = x - (whole - exponent_rounder(x));
  const auto of_series = [](int i) { return std::pow(ln2, i) / factorial(i); };
  return (whole << builder.fraction_bits()) *
         (builder.is_f64() ? polynomial(fraction, 13, of_series) : exp2_near_0_in_f32(fraction));
}

Value log_on_cuda(Value x) {
  // The hardware's error does not shrink near 1.
  const Value s = (x - 1) * reciprocal(x + 1);
  const Value squared = s * s;
  const Value near =
      s * polynomial(squared, {2, 0.666664131, 0.400217029, 0.279990707, 0.280248395});
  return select(less(abs(x - 1.25), 0.75), near, Builder::apply(Primitive::log2, {x}) * ln2);
}

Value tanh_on_cuda(Value x) {
  const Value squared = x * x;
  const Value near =
      x * polynomial(squared, {1, -0.33332341, 0.133081713, -0.0519477089, 0.0151950732});
  const Value far = multiply_add(reciprocal(exp2(abs(x) * (2 * log2e)) + 1), -2, 1);
  return select(less(abs(x), 0.625), near, with_sign_of(x, far));
}

Value erf_in_f32(Value x) {
  // The quotient is fitted up to 3.92, and then rises past 1.
  x = clamp(x, -5, 5);
  const Value squared = x * x;
  const Value above = x * polynomial(squared, {1.12837915, 0.190408365, 0.0527489377, 0.00376569008,
                                               0.000284882872, 2.05005161e-06});
  const Value below =
      polynomial(squared, {1, 0.502077761, 0.114109864, 0.014969362, 0.0011625506, 3.80913567e-05});
  return clamp(above * reciprocal(below), -1, 1);
}

/// Its polynomial is the logarithm of the normal tail, and minimizes the result's absolute error.
Value gelu_without_division(Value x) {
  // There the exponential becomes 0.
  const Value below = max(x | -0.0, -13.5);
  // Two short chains of dependent steps are quicker than one long one.
  const Value squared = below * below;
  const Value even = polynomial(squared, {-1, -0.459001827, 0.0078856768, 2.6573506e-05});
  const Value odd = polynomial(squared, {1.15112768, 0.0531052176, 0.000711012907});
  const Value tail = exp2_in_range(multiply_add(odd, below, even));
  return multiply_add(below, tail, max(x, 0));
}

/// The chance that a standard normal variable exceeds x, which must not be negative. It is
/// exp(-x^2 / 2) t P(t), with t = 1 / (1 + slope x).
Value normal_tail(Value x) {
  // Formula 7.1.26 of Abramowitz and Stegun, which is within 1e-7.
  static constexpr double kF32[] = {0.254829592 / 2, -0.284496736 / 2, 1.421413741 / 2,
                                    -1.453152027 / 2, 1.061405429 / 2};
  // Least squares at 200 Chebyshev points of [0, 9], within 1e-16.
  static constexpr double kF64[] = {0.07474150670503624, 0.07561081736314197, 0.06791243737632269,
                                    0.07490814914551237, 0.0834852876879165,  -0.15370391888235418,
                                    0.7110133138893017,  -1.3607147016589036, 1.9978956679811368,
                                    -1.9658116328641402, 1.3646873558238126,  -0.6032500400246431,
                                    0.1488851184658383,  -0.01565936100797814};
  const bool is_f64 = x.builder().is_f64();
  const auto fit = is_f64 ? std::span<const double>(kF64) : kF32;
  const double slope = is_f64 ? 0.1875 : 0.3275911 / std::numbers::sqrt2;
  const Value density = exp2(x * x * (-log2e / 2));
  const Value t = reciprocal(multiply_add(x, slope, 1));
  const Value scaled = density * t;
  return scaled * polynomial(t, static_cast<int>(fit.size()) - 1, [&](int i) { return fit[i]; });
}

}  // namespace

Value exp2(Value x) {
  const Builder& builder = x.builder();
  if (builder.is_cuda()) return Builder::apply(Primitive::exp2, {x});
  return exp2_in_range(clamp(x, -builder.exponent_bias(), builder.exponent_bias() + 1));
}

Value exp2_below_0(Value x) {
  return x.builder().is_cuda() ? exp2(x) : exp2_in_range(max(x, -x.builder().exponent_bias()));
}

Value exp(Value x) {
  x = clamp(x, -2000, 2000);
  const double high = rounded(x, std::numbers::log2e_v<long double>);
  // What a double lacks of log2(e), to more places than a long double has.
  const double low = (log2e - high) + 2.0355273740931033e-17;
  const Value power = x * high;
  const Value lost = multiply_add(x, low, multiply_add(x, high, -power));
  // A factor of 2 is set aside, so that exp2 stays clear of the top of its range.
  const Value aside = less(64, power) & 1;
  const Value correction = multiply_add(lost, ln2, 1);
  return exp2(power - aside) * multiply_add(correction, aside, correction);
}

Value expm1(Value x) {
  // ln(2) in two parts, the first so short that its product with n is exact.
  constexpr double kHigh = 355.0 / 512;
  constexpr auto kLow = static_cast<double>(std::numbers::ln2_v<long double> - kHigh);
  x = max(x, -40);
  const Value whole = multiply_add(x, log2e, exponent_rounder(x));
  const Value n = whole - exponent_rounder(x);
  const Value r = multiply_add(n, -kLow, multiply_add(n, -kHigh, x));
  const Value series =
      polynomial(r, by_precision(x, 5, 11), [](int i) { return 1 / factorial(i + 2); });
  const Value scale = whole << x.builder().fraction_bits();
  return multiply_add(scale, multiply_add(r * r, series, r), scale - 1);
}

Value log(Value x) {
  Builder& builder = x.builder();
  if (builder.is_cuda()) return log_on_cuda(x);
  const int bits = builder.fraction_bits();
  // Scaled away from both ends of the range, and then compared with the nearest power of 2.
  const Value is_small = less(x, 1);
  const Value scaled = x * select(is_small, std::ldexp(1, bits), 0.25);
  const Value power = (scaled * std::numbers::sqrt2) & kInfinity;
  // The exponent's bits become the low bits of a large number.
  const double large = std::ldexp(1, bits);
  const double of_1 = large + builder.exponent_bias();
  const Value exponent = ((power >> bits) | large) - select(is_small, of_1 + bits, of_1 - 2);
  const Value finite = multiply_add(
      exponent, ln2, twice_atanh((scaled - power) / (scaled + power), by_precision(x, 4, 10)));
  return select(less(0, x), select(less(x, kInfinity), finite, x),
                select(equal(x, 0), -kInfinity, kNan));
}

Value log1p(Value x) {
  return twice_atanh(x * reciprocal(x + 2), by_precision(x, 6, 15));
}

Value tanh(Value x) {
  if (x.builder().is_cuda()) return tanh_on_cuda(x);
  const Value grown = expm1(min(abs(x) * 2, 40));
  return with_sign_of(x, min(grown / (grown + 2), 1));
}

Value gelu(Value x) {
  if (!x.builder().is_f64() && !x.builder().is_cuda()) return gelu_without_division(x);
  // The bound keeps infinity from meeting the zero of the tail.
  const Value distance = min(abs(x), 40);
  const Value tail = normal_tail(distance);
  return multiply_add(-distance, tail, max(x, 0));
}

Value erf(Value x) {
  if (!x.builder().is_f64()) return erf_in_f32(x);
  const Value far = multiply_add(normal_tail(abs(x) * std::numbers::sqrt2), -2, 1);
  const Value near =
      x * polynomial(x * x, 14, [](int i) {
        return (i % 2 == 0 ? 2 : -2) * std::numbers::inv_sqrtpi / (factorial(i) * (2 * i + 1));
      });
  return select(less(abs(x), 0.75), near, with_sign_of(x, far));
}

Value sin(Value x) {
  // The hardware's error does not shrink with x.
  if (x.builder().is_rough())
    return select(less(abs(x), 0.0125), x, in_hardware(Primitive::sine, x));
  const Value whole = multiply_add(x, std::numbers::inv_pi, rounder(x));
  return reduced_sine(x, whole - rounder(x), whole);
}

Value cos(Value x) {
  if (x.builder().is_rough()) return in_hardware(Primitive::cosine, x);
  const Value whole = multiply_add(x, std::numbers::inv_pi, 0.5) + rounder(x);
  return reduced_sine(x, (whole - rounder(x)) - 0.5, whole);
}

}  // namespace shapejit::expression
