// From a finished sum of doubles to c: act(formula(alpha sum + beta c + bias) + residual).
//
// The prelude has a struct with the view and the strides of each operand, and lists the formula's
// in FormulaOperands.
#pragma once

#include "templates/cuda/common/elements.cuh"

using Arguments = layout::NestArguments;

constexpr int kF64 = format_of(64, 11, true);

struct Place {
  template <class View>
  DEVICE auto* in(const Arguments& op) const {
    using Element = Either<View::kType == kF64, double, Bits<View::kType>>;
    return static_cast<Element*>(const_cast<void*>(op.views[View::kIndex])) +
           1LL * matrix * View::kMatrixStride + 1LL * row * View::kRowStride +
           1LL * column * View::kColumnStride;
  }

  template <class View>
  DEVICE double value_in(const Arguments& op) const {
    if constexpr (View::kType == kF64)
      return *in<View>(op);
    else
      return value_of<View::kType>(*in<View>(op));
  }

  Index matrix, row, column;
};

// Moves `sum` into `total`, and leaves in it what that addition lost, as templates/chains.hpp does.
DEVICE void carry(double& sum, double& total) {
  const double grown = total + sum;
  sum = isfinite(grown) ? (total - grown) + sum : 0;
  total = grown;
}

// A copy of a long formula for each of a thread's outputs would take the compiler many seconds.
template <class... Doubles>
#if HAS_FUNCTIONS
__device__ __noinline__
#else
DEVICE
#endif
    double
    through_functions(double residual, Doubles... values) {
  const double inputs[] = {values...};
  return activate(kResidual ? formula(inputs) + residual : formula(inputs));
}

template <class... Views>
DEVICE double result_with(OperandList<Views...>, const Arguments& op, const Place& place,
                          double value) {
  return through_functions(kResidual ? place.value_in<Residual>(op) : 0, value,
                           place.value_in<Views>(op)...);
}

DEVICE double result_of(const Arguments& op, const Place& place, double sum) {
  double value = kAlpha * sum;
  if constexpr (kBeta != 0) value += kBeta * place.value_in<C>(op);
  if constexpr (kBias) value += place.value_in<Bias>(op);
  return result_with(FormulaOperands{}, op, place, value);
}
