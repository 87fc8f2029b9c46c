#include "templates/x86/activation.hpp"

#include <initializer_list>
#include <numbers>

namespace shapejit::x86 {
namespace {

// vmaxps and vminps return their second source if either is NaN, so the bound goes first.
void at_least(Assembler& a, const Vector& value, float bound) {
  const Vector limit = bound == 0 ? a.zeros() : a.vector();
  if (bound != 0) a.vmovups(limit, a.constant(bound));
  a.vmaxps(value, limit, value);
}

void at_most(Assembler& a, const Vector& value, float bound) {
  const Vector limit = a.vector();
  a.vmovups(limit, a.constant(bound));
  a.vminps(value, limit, value);
}

/// Horner's rule, from the highest coefficient.
Vector polynomial(Assembler& a, const Vector& x, std::initializer_list<float> coefficients) {
  Vector sum = a.vector();
  a.vmovups(sum, a.constant(*coefficients.begin()));
  for (const float* c = coefficients.begin() + 1; c != coefficients.end(); ++c) {
    a.vfmadd213ps(sum, x, a.constant(*c));
  }
  return sum;
}

/// x = exp(x), as 2^n exp(r) with |r| <= ln(2) / 2. Exactly 0 below -88, and infinity above 88.4.
void exponential(Assembler& a, const Vector& x) {
  // Adding 1.5 * 2^23 rounds to a whole number, which lands in the low bits with the exponent's
  // bias.
  constexpr float kRounder = 12582912.0F + 127;
  constexpr float kLn2High = 0.693359375F;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  at_least(a, x, -88);
  at_most(a, x, 89);
  const Vector scale = a.vector();
  a.vmovups(scale, a.constant(kRounder));
  a.vfmadd231ps(scale, x, a.constant(std::numbers::log2e_v<float>));
  {
    const Vector n = a.vector();
    a.vsubps(n, scale, a.constant(kRounder));
    a.vfnmadd231ps(x, n, a.constant(kLn2High));
    a.vfnmadd231ps(x, n, a.constant(kLn2Low));
  }
  a.vpslld(scale, scale, 23);
  a.vmulps(x, scale, polynomial(a, x, {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1}));
}

/// 1 + exp(-x).
Vector logistic_divisor(Assembler& a, const Vector& x) {
  Vector divisor = a.vector();
  a.vxorps(divisor, x, a.constant(-0.0F));
  exponential(a, divisor);
  a.vaddps(divisor, divisor, a.constant(1));
  return divisor;
}

void sigmoid(Assembler& a, const Vector& x) {
  const Vector divisor = logistic_divisor(a, x);
  a.vmovups(x, a.constant(1));
  a.vdivps(x, x, divisor);
}

void hswish(Assembler& a, const Vector& x) {
  const Vector gate = polynomial(a, x, {1.0F / 6, 0.5F});
  at_least(a, gate, 0);
  at_most(a, gate, 1);
  a.vmulps(x, x, gate);
}

/// max(x, 0) - |x| Q(|x|), with the normal distribution's tail Q by formula 7.1.26 of Abramowitz
/// and Stegun, which is within 1e-7.
void gelu(Assembler& a, const Vector& x) {
  const Vector tail = a.vector();
  a.vmulps(tail, x, x);
  a.vmulps(tail, tail, a.constant(-0.5F));
  exponential(a, tail);
  Vector t = a.vector();
  a.vorps(t, x, a.constant(-0.0F));
  at_least(a, t, -20);  // Keeps infinity from meeting the zero that exp gave.
  a.vmulps(tail, tail, t);
  t = polynomial(a, t, {-0.3275911F / std::numbers::sqrt2_v<float>, 1});
  {
    const Vector one = a.vector();
    a.vmovups(one, a.constant(1));
    a.vdivps(t, one, t);
  }
  a.vmulps(tail, tail,
           polynomial(a, t,
                      {1.061405429F / 2, -1.453152027F / 2, 1.421413741F / 2, -0.284496736F / 2,
                       0.254829592F / 2}));
  at_least(a, x, 0);
  a.vfmadd231ps(x, tail, t);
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
      a.vdivps(value, value, logistic_divisor(a, value));
      break;
    case Activation::gelu:
      gelu(a, value);
      break;
  }
}

}  // namespace shapejit::x86
