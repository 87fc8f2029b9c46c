// The loops and views of a nest (templates/nest.hpp), as a thread moves through them.
//
// A thread works on vectors of kWidth neighbours along the loop kVectorLoop. With kHasTail the last
// vector of that loop may be short. The prelude has extent(), and for each view a struct with its
// type, its stride(), and kAccess: how many elements move at once, or 0 if a vector has only one.
#pragma once

#include "templates/cuda/common/elements.cuh"

using Arguments = layout::NestArguments;
using Kind = layout::NestKind;

struct Place {
  // Sets the loops from kFirst to before kEnd, given a vector's number among their turns. It moves
  // along kGroupedLoop in steps of kGroup.
  template <int kFirst, int kEnd, int kGroupedLoop = -1, int kGroup = 1>
  DEVICE void locate(Count number) {
#pragma unroll
    for (int loop = kEnd - 1; loop >= kFirst; --loop) {
      const int step = loop == kVectorLoop ? kWidth : loop == kGroupedLoop ? kGroup : 1;
      at[loop] = step * (loop == kFirst ? Index(number)
                                        : take_digit(number, (extent(loop) + step - 1) / step));
    }
  }

  template <class View>
  DEVICE Index offset() const {
    Index sum = 0;
#pragma unroll
    for (int loop = 0; loop < kLoops; ++loop) sum += at[loop] * View::stride(loop);
    return sum;
  }

  // The elements of its vector.
  DEVICE int count() const {
    return kHasTail ? int(min(Index(kWidth), extent(kVectorLoop) - at[kVectorLoop])) : kWidth;
  }

  Index at[kLoops];
};

// A vector as it came from memory, so that nothing waits for it until it is used.
template <class View>
struct Loaded {
  static constexpr int kPiece = View::kAccess > 0 ? View::kAccess : 1;
  static constexpr int kPieces = View::kAccess > 0 ? kWidth / kPiece : 1;

  DEVICE void load(const Arguments& op, const Place& place) {
    load(op, place.offset<View>(), place.count());
  }

  // A short vector repeats its last element.
  DEVICE void load(const Arguments& op, Index offset, int count) {
    const auto* from = static_cast<const Bits<View::kType>*>(op.views[View::kIndex]) + offset;
    const Index stride = View::stride(kVectorLoop);
    if (kPiece > 1 && count < kWidth) {
#pragma unroll
      for (int i = 0; i < kPieces * kPiece; ++i)
        pieces[i / kPiece].set(i % kPiece, from[smaller(i, count - 1)]);
    } else {
#pragma unroll
      for (int i = 0; i < kPieces; ++i)
        pieces[i].load(from + (kPiece > 1 ? i * kPiece : smaller(i, count - 1) * stride));
    }
  }

  DEVICE float operator[](int i) const {
    return View::kAccess > 0 ? pieces[i / kPiece][i % kPiece] : pieces[0][0];
  }

  Vector<View::kType, kPiece> pieces[kPieces];
};

template <int kOf>
DEVICE Value<kOf> narrowed(float value) {
  if constexpr (!layout::is_integer(kOf)) return value;
  constexpr float kLeast = kOf == kS8 ? -128 : 0;
  return rintf(fminf(fmaxf(value, kLeast), kLeast + 255));
}

// Stores the first `count` of kCount values.
template <int kCount>
DEVICE void store_y(const Arguments& op, Index offset, const float* values, int count) {
  constexpr int kPiece = kCount > 1 && Y::kAccess > 0 ? Y::kAccess : 1;
  auto* to = static_cast<Bits<Y::kType>*>(const_cast<void*>(op.views[Y::kIndex])) + offset;
  Value<Y::kType> narrow[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) narrow[i] = narrowed<Y::kType>(values[i]);
  if (kPiece > 1 && count == kCount) {
#pragma unroll
    for (int i = 0; i < kCount; i += kPiece) Vector<Y::kType, kPiece>::of(narrow + i).store(to + i);
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i < count) Vector<Y::kType, 1>::of(narrow + i).store(to + i * Y::stride(kVectorLoop));
    }
  }
}

template <class List>
struct LoadedOperands;

// The formula's operands at one place.
template <class... Views>
struct LoadedOperands<OperandList<Views...>> : Loaded<Views>... {
  DEVICE void load(const Arguments& op, const Place& place) {
    (Loaded<Views>::load(op, place), ...);
  }

  template <int kCount>
  DEVICE void apply(float (&values)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float inputs[] = {values[i], Loaded<Views>::operator[](i)...};
      values[i] = formula(inputs);
    }
  }
};
using Operands = LoadedOperands<FormulaOperands>;
