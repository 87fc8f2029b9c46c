#include "templates/x86/winograd_matrices.hpp"

#include <array>
#include <span>

namespace shapejit::x86 {
namespace {

constexpr std::array<Fraction, 7> kPoints = {0, 1, -1, 2, -2, Fraction(1, 2), Fraction(-1, 2)};

/// The product of (x - p) over the points other than number `skipped`, lowest power first.
Coefficients vanishing_polynomial(std::span<const Fraction> points, std::size_t skipped) {
  Coefficients product(points.size() + 1);
  product[0] = 1;
  for (std::size_t i = 0; i < points.size(); ++i) {
    if (i == skipped) continue;
    for (std::size_t power = points.size(); power > 0; --power) {
      product[power] = product[power - 1] - product[power] * points[i];
    }
    product[0] = -product[0] * points[i];
  }
  return product;
}

Coefficients powers(Fraction point, std::size_t count, Fraction scale) {
  Coefficients result = {scale};
  while (result.size() < count) result.push_back(result.back() * point);
  return result;
}

}  // namespace

WinogradMatrices::WinogradMatrices(int outputs, int taps) : output(outputs) {
  const int patch = outputs + taps - 1;
  const bool uses_infinity = patch % 2 == 0;
  const auto points = std::span(kPoints).first(uses_infinity ? patch - 1 : patch);
  for (std::size_t i = 0; i < points.size(); ++i) {
    Fraction lagrange_scale = 1;
    for (const Fraction other : points) {
      if (other != points[i]) lagrange_scale = lagrange_scale / (points[i] - other);
    }
    input.push_back(vanishing_polynomial(points, i));
    input.back().resize(patch);
    filter.push_back(powers(points[i], taps, lagrange_scale));
    const Coefficients column = powers(points[i], outputs, 1);
    for (int row = 0; row < outputs; ++row) output[row].push_back(column[row]);
  }
  if (!uses_infinity) return;
  // At infinity, a polynomial's value is its leading coefficient.
  input.push_back(vanishing_polynomial(points, points.size()));
  filter.emplace_back(taps).back() = 1;
  for (int row = 0; row < outputs; ++row) output[row].emplace_back(row == outputs - 1 ? 1 : 0);
}

}  // namespace shapejit::x86
