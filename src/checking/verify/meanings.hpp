// What the functions of an expression mean, and how far a kernel may stray from that.
#pragma once

#include <cmath>
#include <limits>
#include <span>
#include <string_view>

#include "src/core/types.hpp"

namespace shapejit::verify {

/// More precise than the f64 kernels that it judges.
using Real = long double;

/// The values that a right kernel may have.
struct Interval {
  /// NaN too.
  static Interval anything() { return {-kInfinity, kInfinity}; }
  static Interval around(Real centre, Real radius) { return {centre - radius, centre + radius}; }

  bool is_anything() const { return !std::isfinite(low) || !std::isfinite(high); }
  Real centre() const { return (low + high) / 2; }
  Real radius() const { return (high - low) / 2; }

  static constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
  Real low, high;
};

/// Of the arithmetic in an epilogue.
struct Precision {
  /// For a problem of this type.
  static Precision of(DType dtype);

  Real roundoff, least_normal, largest;
  bool is_rough;  ///< Whether it may use a GPU's own sine and reciprocal.
};

struct Meaning {
  /// The most that a kernel may be off where the exact result is this.
  Real allowed_error(Real result, const Precision& precision) const;
  /// Whether docs/expressions.md promises nothing for these arguments.
  bool is_out_of_range(const Real* arguments, const Precision& precision) const;
  Interval operator()(std::span<const Interval> arguments, const Precision& precision) const;

  std::string_view name;
  int arity;
  Real (*exact)(const Real* arguments);
  /// In units of roundoff: of the result's magnitude, and of 1.
  double relative_error = 0, absolute_error = 0;
  /// Whether it has an extreme away from 0. Its second derivative is then at most 1.
  bool turns = false;
};

/// Throws std::logic_error if there is none.
const Meaning& meaning_of_function(std::string_view name, int arity);

}  // namespace shapejit::verify
