// The element types, and short vectors of them in registers.
#pragma once

#include "templates/cuda/common/bytes.cuh"

constexpr int kF32 = format_of(32, 8, true);
constexpr int kF16 = format_of(16, 5, true);
constexpr int kBf16 = format_of(16, 8, true);
constexpr int kS8 = format_of(8, 0, true);
constexpr int kU8 = format_of(8, 0, false);
constexpr int kS32 = format_of(32, 0, true);

DEVICE float infinity() {
  return __uint_as_float(0x7F800000);
}
constexpr float kLowest = -3.40282347e38F;
constexpr float kLog2E = 1.44269504F;

DEVICE constexpr int size_of(int type) {
  return layout::bits_in(type) / 8;
}

// An element in memory, and in arithmetic.
template <int kOf>
using Bits = Either<size_of(kOf) == 1, u8, Either<size_of(kOf) == 2, u16, u32>>;
template <int kOf>
using Value = Either<layout::is_integer(kOf), int, float>;

// The prelude has kType, of A, and kWeightType, kSumType, kBiasType and kOutType.
constexpr int kElementBytes = size_of(kType);
constexpr bool kQuantized = layout::is_integer(kSumType);
using Element = Bits<kType>;
using Sum = Value<kSumType>;

DEVICE u32 bits_of(float value) {
  return __float_as_uint(value);
}

DEVICE u32 bits_of(int value) {
  return value;
}

template <int kOf>
DEVICE Value<kOf> value_of(u32 bits) {
  if constexpr (kOf == kF32)
    return __uint_as_float(bits);
  else if constexpr (kOf == kF16)
    return f16_to_float(bits);
  else if constexpr (kOf == kBf16)
    return __uint_as_float(bits << 16);
  else if constexpr (kOf == kS8)
    return static_cast<signed char>(bits);
  else if constexpr (kOf == kU8)
    return static_cast<u8>(bits);
  else
    return bits;
}

DEVICE Sum sum_of(u32 bits) {
  return value_of<kSumType>(bits);
}

// What tensor cores take for a word of elements. They would truncate an f32.
DEVICE u32 mma_operand(u32 word) {
  return kType == kF32 ? round_to_tf32(word) : word;
}

// Up to 16 bytes of elements, as they lie in memory, where they are aligned to their size.
template <int kOf, int kCount>
struct Vector : Bytes<size_of(kOf) * kCount> {
  static constexpr int kSize = size_of(kOf);
  using Raw = Bytes<kSize * kCount>;
  using Raw::words;

  static DEVICE Vector filled(u32 word) {
    Vector vector;
#pragma unroll
    for (u32& own : vector.words) own = word;
    return vector;
  }

  // Halves are rounded, and integers cut to their low bits.
  static DEVICE Vector of(const Value<kOf>* values) {
    Vector vector = filled(0);
#pragma unroll
    for (int i = 0; i < kCount; i += kSize == 2 ? 2 : 1) {
      if constexpr (kSize == 2) {
        vector.words[i / 2] =
            to_half_pair < kOf == kBf16 > (values[i], values[kCount > 1 ? i + 1 : i]);
      } else {
        vector.set(i, bits_of(values[i]));
      }
    }
    return vector;
  }

  DEVICE void load(const Bits<kOf>* from) { static_cast<Raw&>(*this) = Raw::at(from); }

  // Elements are set in order, since the first of a word replaces all of it.
  DEVICE void set(int i, u32 bits) {
    constexpr u32 kInsert[] = {0, 0x3240, kSize == 2 ? 0x5410 : 0x3410, 0x4210};
    u32& word = words[i * kSize / 4];
    word = i * kSize % 4 == 0 ? bits : __byte_perm(word, bits, kInsert[i * kSize % 4]);
  }

  DEVICE Value<kOf> operator[](int i) const {
    return value_of<kOf>(words[i * kSize / 4] >> (i * kSize % 4 * 8));
  }
};
