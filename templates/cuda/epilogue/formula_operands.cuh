// Where the operands of a formula are, and how they get to registers.
//
// The prelude lists them in FormulaOperands, each a struct from src/targets/gpu/formula.cpp. One
// that varies only by channel has a kSlot, and travels with the bias. Any other is loaded like the
// residual.
#pragma once

#include "templates/cuda/common/operands.cuh"

// A row of y: its offset, and its coordinates as an operand's strides count them.
struct OutputRow {
  static DEVICE OutputRow of(const Part& part, Index number) {
    const Row<Y> row(number);
    const Index offset = offset_of<Y>(part) + row.offset;
    if constexpr (Y::kIsOfImages)
      return {offset, part.sample + row.image, row.top, row.left, row.front};
    return {offset, part.sample, 0, number};
  }

  // An image is either a sample or one of a sample's.
  static DEVICE OutputRow at(Index image, Index h, Index w, Index d = 0) {
    return {image * (Y::kStrideN + Y::kSampleStride) + d * Y::kStrideD + h * Y::kStrideH +
                w * Y::kStrideW,
            image, h, w, d};
  }

  Index offset, n, h, w, d;
};

template <class Operand>
DEVICE const Bits<Operand::kType>* elements_of(const Operands& op) {
  return static_cast<const Bits<Operand::kType>*>(op.formula_operands[Operand::kIndex]);
}

// These two put each operand that has a slot into it.
template <class... List>
DEVICE void fetch_by_channel(OperandList<List...>, const Operands& op, Index channel, u32* bits) {
  (
      [&] {
        if constexpr (List::kSlot >= 0)
          bits[List::kSlot] = elements_of<List>(op)[channel * List::kStrideC];
      }(),
      ...);
}

template <class... List>
DEVICE void convert_by_channel(OperandList<List...>, const u32* bits, float* values) {
  (
      [&] {
        if constexpr (List::kSlot >= 0)
          values[List::kSlot] = value_of<List::kType>(bits[List::kSlot]);
      }(),
      ...);
}

// One operand's values for up to kCount neighbouring channels of a row.
template <int kCount, class Operand>
class OperandRun {
 public:
  DEVICE void load(const Operands& op, const OutputRow& row, Index channel, Index count) {
    if constexpr (Operand::kSlot < 0) {
      // Left unset, a piece would keep the value of the row before. If both rows load from one
      // address, ptxas 13.0 has been seen to use that value even where it was never loaded.
      if constexpr (!Operand::kIsLikeY) *this = OperandRun{};
      const auto* from =
          elements_of<Operand>(op) +
          (Operand::kIsLikeY
               ? row.offset
               : row.n * Operand::kStrideN + (Y::kIsOfVolumes ? row.d * Operand::kStrideD : 0) +
                     row.h * Operand::kStrideH + row.w * Operand::kStrideW);
#pragma unroll
      for (int i = 0; i < kHeld; i += kAccess) {
        const bool is_past_end =
            !Operand::kIsLikeY && kOutPadding > 0 && channel + i >= kOutChannels;
        if (!kIsScalar && (i >= count || is_past_end)) break;
        pieces_[i / kAccess].load(from + (Operand::kIsLikeY ? channel_offset<Y>(channel + i)
                                                            : (channel + i) * Operand::kStrideC));
      }
    }
  }

  DEVICE float value(int i, const float* of_channel) const {
    if constexpr (Operand::kSlot >= 0) return of_channel[Operand::kSlot];
    return pieces_[i % kHeld / kAccess][i % kAccess];
  }

 private:
  static constexpr bool kIsScalar = !Operand::kIsLikeY && Operand::kStrideC == 0 &&
                                    known_or(Operand::kStrideN, 1) == 0 &&
                                    (!Y::kIsOfVolumes || known_or(Operand::kStrideD, 1) == 0) &&
                                    known_or(Operand::kStrideH, 1) == 0 && Operand::kStrideW == 0;
  static constexpr int kHeld = Operand::kStrideC == 0 ? 1 : kCount;
  static constexpr int kAccess = smaller(smaller(Operand::kAccess, Y::kAccess), kHeld);

  Vector<Operand::kType, kAccess> pieces_[kHeld / kAccess];
};

// A copy of a long formula for each of a thread's outputs would take the compiler many seconds.
#ifdef LOOPS_OVER_LONG_FORMULAS
constexpr bool kCallsFormula = false;
#else
constexpr bool kCallsFormula = kFormulaOperations > 128;
#endif

template <class... Floats>
__device__ __noinline__ float called_formula(Floats... values) {
  const float inputs[] = {values...};
  return formula(inputs);
}

template <int kCount, class List = FormulaOperands>
struct OperandRuns;

template <int kCount, class... List>
struct OperandRuns<kCount, OperandList<List...>> : OperandRun<kCount, List>... {
  DEVICE void load(const Operands& op, const OutputRow& row, Index channel, Index count) {
    (OperandRun<kCount, List>::load(op, row, channel, count), ...);
  }

  DEVICE float apply_formula(float sum, int i, const float* of_channel) const {
    if constexpr (kCallsFormula)
      return called_formula(sum, OperandRun<kCount, List>::value(i, of_channel)...);
    const float inputs[] = {sum, OperandRun<kCount, List>::value(i, of_channel)...};
    return formula(inputs);
  }
};
