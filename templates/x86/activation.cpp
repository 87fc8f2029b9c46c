#include "templates/x86/activation.hpp"

#include <cmath>
#include <numbers>
#include <span>
#include <vector>

namespace shapejit::x86 {
namespace {

// vmaxps and vminps return their second source if either is NaN, so the bound goes first.
void at_least(Assembler& a, const Vector& value, double bound) {
  const Vector limit = bound == 0 ? a.zeros() : a.vector();
  if (bound != 0) a.vmovups(limit, a.constant(bound));
  a.vmax(value, limit, value);
}

void at_most(Assembler& a, const Vector& value, double bound) {
  const Vector limit = a.vector();
  a.vmovups(limit, a.constant(bound));
  a.vmin(value, limit, value);
}

/// Horner's rule, from the highest coefficient.
Vector polynomial(Assembler& a, const Vector& x, const std::vector<double>& coefficients) {
  Vector sum = a.vector();
  a.vmovups(sum, a.constant(coefficients.front()));
  for (const double c : std::span(coefficients).subspan(1)) a.vfmadd213(sum, x, a.constant(c));
  return sum;
}

/// x = exp(x), as 2^n exp(r) with |r| <= ln(2) / 2. Exactly 0 or infinity where 2^n is out of
/// range.
void exponential(Assembler& a, const Vector& x) {
  const int fraction_bits = a.is_f64() ? 52 : 23;
  const double exponent_bias = a.is_f64() ? 1023 : 127;
  // Adding this rounds to a whole number, which lands in the low bits with the exponent's bias.
  const double rounder = std::ldexp(1.5, fraction_bits) + exponent_bias;
  // ln(2) in two parts, the first so short that its product with n is exact.
  constexpr double kLn2High = 355.0 / 512;
  constexpr auto kLn2Low = static_cast<double>(std::numbers::ln2_v<long double> - kLn2High);
  at_least(a, x, -exponent_bias * std::numbers::ln2);
  at_most(a, x, (exponent_bias + 1) * std::numbers::ln2);
  const Vector scale = a.vector();
  a.vmovups(scale, a.constant(rounder));
  a.vfmadd231(scale, x, a.constant(std::numbers::log2e));
  {
    const Vector n = a.vector();
    a.vsub(n, scale, a.constant(rounder));
    a.vfnmadd231(x, n, a.constant(kLn2High));
    a.vfnmadd231(x, n, a.constant(kLn2Low));
  }
  a.is_f64() ? a.vpsllq(scale, scale, fraction_bits) : a.vpslld(scale, scale, fraction_bits);
  std::vector<double> taylor = {1};
  for (int power = 1; power <= (a.is_f64() ? 13 : 6); ++power)
    taylor.insert(taylor.begin(), taylor.front() / power);
  a.vmul(x, scale, polynomial(a, x, taylor));
}

/// 1 + exp(-x).
Vector logistic_divisor(Assembler& a, const Vector& x) {
  Vector divisor = a.vector();
  a.vxorps(divisor, x, a.constant(-0.0));
  exponential(a, divisor);
  a.vadd(divisor, divisor, a.constant(1));
  return divisor;
}

void sigmoid(Assembler& a, const Vector& x) {
  const Vector divisor = logistic_divisor(a, x);
  a.vmovups(x, a.constant(1));
  a.vdiv(x, x, divisor);
}

/// x min(max(x + 3, 0), 6) / 6.
void hswish(Assembler& a, const Vector& x) {
  const Vector gate = polynomial(a, x, {1.0 / 6, 0.5});
  at_least(a, gate, 0);
  at_most(a, gate, 1);
  a.vmul(x, x, gate);
}

/// The normal distribution's tail is Q(x) = exp(-x^2 / 2) t P(t), with t = 1 / (1 + slope x).
struct TailFit {
  double slope;
  std::vector<double> coefficients;
};

TailFit tail_fit(bool f64) {
  // Formula 7.1.26 of Abramowitz and Stegun, which is within 1e-7.
  if (!f64) {
    return {
        0.3275911 / std::numbers::sqrt2,
        {1.061405429 / 2, -1.453152027 / 2, 1.421413741 / 2, -0.284496736 / 2, 0.254829592 / 2}};
  }
  // Least squares at 200 Chebyshev points of [0, 9], within 1e-16.
  return {0.1875,
          {-0.01565936100797814, 0.1488851184658383, -0.6032500400246431, 1.3646873558238126,
           -1.9658116328641402, 1.9978956679811368, -1.3607147016589036, 0.7110133138893017,
           -0.15370391888235418, 0.0834852876879165, 0.07490814914551237, 0.06791243737632269,
           0.07561081736314197, 0.07474150670503624}};
}

/// max(x, 0) - |x| Q(|x|).
void gelu(Assembler& a, const Vector& x) {
  const TailFit fit = tail_fit(a.is_f64());
  const Vector tail = a.vector();
  a.vmul(tail, x, x);
  a.vmul(tail, tail, a.constant(-0.5));
  exponential(a, tail);
  Vector t = a.vector();
  a.vorps(t, x, a.constant(-0.0));
  at_least(a, t, -40);  // Keeps infinity from meeting the zero that exp gave.
  a.vmul(tail, tail, t);
  t = polynomial(a, t, {-fit.slope, 1});
  {
    const Vector one = a.vector();
    a.vmovups(one, a.constant(1));
    a.vdiv(t, one, t);
  }
  a.vmul(tail, tail, polynomial(a, t, fit.coefficients));
  at_least(a, x, 0);
  a.vfmadd231(x, tail, t);
}

}  // namespace

void activate(Assembler& a, const Vector& value, Activation act) {
  switch (act) {
    case Activation::none:
      break;
    case Activation::relu:
      at_least(a, value, 0);
      break;
    case Activation::relu6:
      at_least(a, value, 0);
      at_most(a, value, 6);
      break;
    case Activation::sigmoid:
      sigmoid(a, value);
      break;
    case Activation::hswish:
      hswish(a, value);
      break;
    case Activation::silu:
      a.vdiv(value, value, logistic_divisor(a, value));
      break;
    case Activation::gelu:
      gelu(a, value);
      break;
  }
}

}  // namespace shapejit::x86
