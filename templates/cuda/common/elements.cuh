// The element types, and short vectors of them in registers.
#pragma once

#include "templates/cuda/common/bytes.cuh"

// In the order of shapejit::DType.
enum Type { kF64, kF32, kF16, kBf16, kS8, kU8, kS32 };

DEVICE constexpr int size_of(int type) {
  return type == kF16 || type == kBf16 ? 2 : type == kS8 || type == kU8 ? 1 : 4;
}

// An element in memory, and in arithmetic.
template <int kOf>
using Bits = Either<size_of(kOf) == 1, u8, Either<size_of(kOf) == 2, u16, u32>>;
template <int kOf>
using Value = Either<(kOf >= kS8), int, float>;

constexpr int kType = ELEMENT_TYPE;
constexpr int kElementBytes = size_of(kType);
constexpr bool kQuantized = kElementBytes == 1;
constexpr int kWeightType = kQuantized ? kS8 : kType;
using Element = Bits<kType>;
using Sum = Value<kType>;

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
  return value_of<kQuantized ? kS32 : kF32>(bits);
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
