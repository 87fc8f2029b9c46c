// The matrices of Winograd's F(m, r): y = A^T [(G g) . (B^T d)] for a filter g of r taps and a
// patch d of m + r - 1 values. They are derived here, in exact fractions, by the Toom-Cook
// construction.
#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

namespace shapejit::x86 {

/// Always in lowest terms, with a positive denominator.
class Fraction {
 public:
  constexpr Fraction(std::int64_t above = 0, std::int64_t below = 1)
      : above_(above / common(above, below)), below_(below / common(above, below)) {}

  constexpr Fraction operator-() const { return {-above_, below_}; }
  constexpr Fraction operator-(Fraction other) const {
    return {above_ * other.below_ - other.above_ * below_, below_ * other.below_};
  }
  constexpr Fraction operator*(Fraction other) const {
    return {above_ * other.above_, below_ * other.below_};
  }
  constexpr Fraction operator/(Fraction other) const {
    return {above_ * other.below_, below_ * other.above_};
  }
  constexpr bool operator==(const Fraction&) const = default;
  constexpr float rounded() const {
    return static_cast<float>(above_) / static_cast<float>(below_);
  }

 private:
  static constexpr std::int64_t common(std::int64_t above, std::int64_t below) {
    return below < 0 ? -std::gcd(above, below) : std::gcd(above, below);
  }

  std::int64_t above_, below_;
};

using Coefficients = std::vector<Fraction>;
using Matrix = std::vector<Coefficients>;

/// The interpolation points are 0, then pairs p and -p (1, 2, 1/2), then infinity if one more is
/// needed. A point is a row of `input` and `filter`, and a column of `output`.
struct WinogradMatrices {
  /// A patch may have up to 8 values.
  WinogradMatrices(int outputs, int taps);

  Matrix input;   ///< B^T
  Matrix filter;  ///< G
  Matrix output;  ///< A^T
};

}  // namespace shapejit::x86
