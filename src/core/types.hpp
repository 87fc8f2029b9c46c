// The element types. Whatever depends on a type asks this table, and never its size or its number.
#pragma once

#include <algorithm>
#include <string_view>

#include "shapejit/operations.hpp"

namespace shapejit {

/// A scaled float means nothing without its scale, so only a Linear computes with it.
enum class Encoding : std::uint8_t {
  floating,
  scaled_float,
  signed_integer,
  unsigned_integer,
  opaque
};

struct Type {
  constexpr bool is_float() const { return encoding == Encoding::floating; }
  constexpr bool is_half() const { return is_float() && bits == 16; }
  constexpr bool is_f32_or_half() const { return is_float() && bits <= 32; }
  /// Whether a value is a multiple of a scale, from a zero point.
  constexpr bool is_quantized() const { return exponent_bits == 0 && sum != dtype; }
  /// Whether a product can take it as its first factor.
  constexpr bool is_factor() const { return is_float() || is_quantized(); }
  /// Of a float.
  constexpr int fraction_bits() const { return bits - 1 - exponent_bits; }
  constexpr int exponent_bias() const { return (1 << (exponent_bits - 1)) - 1; }
  /// Of a quantized type.
  constexpr int least() const {
    return encoding == Encoding::signed_integer ? -(1 << (bits - 1)) : 0;
  }
  constexpr int most() const { return least() + (1 << bits) - 1; }
  constexpr DType bias() const { return is_quantized() ? sum : dtype; }

  DType dtype;
  std::string_view name;
  int bits;
  Encoding encoding;
  int exponent_bits;
  /// Of a product whose first factor has this type.
  DType second_factor, sum;
};

inline constexpr Type kTypes[] = {
    {DType::f64, "f64", 64, Encoding::floating, 11, DType::f64, DType::f64},
    {DType::f32, "f32", 32, Encoding::floating, 8, DType::f32, DType::f32},
    {DType::f16, "f16", 16, Encoding::floating, 5, DType::f16, DType::f32},
    {DType::bf16, "bf16", 16, Encoding::floating, 8, DType::bf16, DType::f32},
    {DType::s8, "s8", 8, Encoding::signed_integer, 0, DType::s8, DType::s32},
    {DType::u8, "u8", 8, Encoding::unsigned_integer, 0, DType::s8, DType::s32},
    {DType::s32, "s32", 32, Encoding::signed_integer, 0, DType::s32, DType::s32},
    {DType::c128, "c128", 128, Encoding::opaque, 0, DType::c128, DType::c128},
    {DType::s64, "s64", 64, Encoding::signed_integer, 0, DType::s64, DType::s64},
    {DType::e4m3, "e4m3", 8, Encoding::scaled_float, 4, DType::e4m3, DType::f32},
};

// A type's number finds its row, and the public size_of() agrees with it.
static_assert(std::ranges::all_of(kTypes, [](const Type& type) {
  return &type == &kTypes[static_cast<int>(type.dtype)] &&
         size_of(type.dtype) == (type.bits + 7) / 8;
}));

constexpr const Type& type_of(DType dtype) {
  return kTypes[static_cast<int>(dtype)];
}

/// The most products of 8-bit integers whose sum always fits s32.
constexpr std::int64_t kMostQuantizedTerms = INT32_MAX / (255 * 128);

constexpr bool is_quantized(DType dtype) {
  return type_of(dtype).is_quantized();
}

}  // namespace shapejit
