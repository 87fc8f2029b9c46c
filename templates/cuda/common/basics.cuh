// What every template uses, whatever its elements.
#pragma once

#include "templates/cuda/common/ptx.cuh"

// given.cuh has other forms of these, for a kernel that is given names at run time.
#ifndef AND_GIVEN
#define AND_GIVEN
template <Index kValue>
DEVICE Index entry() {
  return kValue;
}
#endif

template <class Value, class Fallback>
DEVICE constexpr Value known_or(Value value, Fallback) {
  return value;
}

// For known_or(), of a count that may be large.
constexpr int kMany = 1 << 20;

DEVICE constexpr int ceil_div(int value, int divisor) {
  return (value + divisor - 1) / divisor;
}

DEVICE constexpr int smaller(int a, int b) {
  return a < b ? a : b;
}

template <bool kFirst, class First, class Second>
struct Choice {
  using Chosen = First;
};
template <class First, class Second>
struct Choice<false, First, Second> {
  using Chosen = Second;
};
template <bool kFirst, class First, class Second>
using Either = typename Choice<kFirst, First, Second>::Chosen;

// An Index that is not negative: division by a constant is cheaper without a sign.
using Count = Either<sizeof(Index) == 8, u64, u32>;

// Removes the lowest digit of a number in a mixed base.
template <class Number>
DEVICE Index take_digit(Number& number, Index base) {
  const Number digit = number % Number(base);
  number /= Number(base);
  return Index(digit);
}

// A small grid lets the next one start beside it at once. Any other does so near its end, since
// blocks that start in the gaps of a full grid are spread unevenly.
DEVICE void follow_previous_grid() {
  wait_for_previous_grid();
  if constexpr (kLeavesRoom) let_next_grid_start();
}
