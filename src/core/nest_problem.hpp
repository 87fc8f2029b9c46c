#pragma once

#include "src/core/operands.hpp"
#include "templates/nest.hpp"

namespace shapejit {

struct NestProblem {
  /// With a kept loop for each axis of y, and the strides of y and of the formula's operands.
  NestProblem(Nest::Kind kind, DType x_type, const OperandInfo& y, SharedFormula its_formula,
              int64_t its_alignment);

  void set_strides(NestView view, const std::vector<int64_t>& strides);

  Nest nest;
  SharedFormula formula;
  int64_t alignment;
};

/// Drops the loops of one turn, orders the others by their strides in a view, and joins neighbours
/// that every view runs through evenly. At least one loop is left.
///
/// The nests are one problem at several values of a run-time extent, and all are changed alike. The
/// last is the largest, and so has all the loops.
void simplify(std::span<Nest> alike, NestView leading);

inline Nest simplified(Nest nest, NestView leading) {
  simplify({&nest, 1}, leading);
  return nest;
}

/// A pooling whose windows are all inside the image, as a reduction over overlapping views.
std::optional<Nest> as_reduction(const Nest& pooling);

/// Whether one loop can make the turns of both.
bool may_join(const Loop& outer, const Loop& inner);

}  // namespace shapejit
