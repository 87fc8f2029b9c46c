#include "src/targets/cpu/numerics.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "src/targets/cpu/model.hpp"

namespace shapejit::cpu {
namespace {

using x86::Multiply;

/// VNNI takes unsigned bytes, so s8 is shifted by this, and its zero point with it.
constexpr int kSignedToUnsigned = 128;

template <class From, class To>
To converted(From value) {
  constexpr bool kShifts = std::is_same_v<From, std::int8_t> && std::is_same_v<To, std::uint8_t>;
  if constexpr (kShifts) return static_cast<To>(value + kSignedToUnsigned);
  return static_cast<To>(value);
}

template <class From, class To, int kColumns, int kPadded>
[[gnu::always_inline]] inline void convert_short_rows(const From* __restrict from, Axis rows,
                                                      To* __restrict to) {
  for (int64_t row = 0; row < rows.extent; ++row) {
    for (int c = 0; c < kPadded; ++c)
      to[kPadded * row + c] =
          c < kColumns ? converted<From, To>(from[rows.stride * row + c]) : To{};
  }
}

/// Every CPU kernel needs AVX2, so these loops may be vectorized with it.
template <class From, class To>
[[gnu::target("avx2")]] void convert_as(const std::byte* source, Axis rows, Axis columns,
                                        std::byte* target, int64_t to_row_stride) {
  const auto* __restrict from = reinterpret_cast<const From*>(source);
  auto* __restrict to = reinterpret_cast<To*>(target);
  if (columns.extent == 1) columns.stride = 1;
  if (columns.stride == 1 && columns.extent == 3 && rows.stride == 3 && to_row_stride == 4) {
    // An RGB image, whose pixels fill a lane.
    convert_short_rows<From, To, 3, 4>(from, {rows.extent, 3}, to);
    return;
  }
  if (columns.stride == 1 && columns.extent == 8 && rows.stride != 8 && to_row_stride == 8) {
    convert_short_rows<From, To, 8, 8>(from, rows, to);  // Blocks of channels, with a stride.
    return;
  }
  if (columns.stride == 1 && rows.stride == columns.extent && to_row_stride == columns.extent) {
    columns.extent *= std::exchange(rows.extent, 1);
  }
  for (int64_t row = 0; row < rows.extent; ++row, from += rows.stride, to += to_row_stride) {
    if (columns.stride == 1) {
      for (int64_t c = 0; c < columns.extent; ++c) to[c] = converted<From, To>(from[c]);
    } else {
      for (int64_t c = 0; c < columns.extent; ++c)
        to[c] = converted<From, To>(from[c * columns.stride]);
    }
  }
}

}  // namespace

std::vector<Numerics> Numerics::options(DType in, DType out, int64_t terms,
                                        std::string_view terms_field, x86::Isa isa) {
  require<UnsupportedProblem>(!type_of(in).is_half(), "dtype",
                              "the CPU has no kernel for {}; use f32", to_text(in));
  if (!is_quantized(in)) {
    require<UnsupportedProblem>(out == in, "out_dtype",
                                "must be the same as dtype, or dtype s8 or u8");
    return {{in, out, Multiply::floats}};
  }
  check_quantized(in, out, terms, terms_field);
  std::vector<Numerics> ways = {{in, out, Multiply::word_pairs}};
  // Emitted code is never stored, so it may use what this CPU has beyond its target.
  if (isa == x86::Isa::avx512 && core().has_vnni)
    ways.insert(ways.begin(), {in, out, Multiply::byte_quads});
  return ways;
}

std::string_view Numerics::name() const {
  if (is_float()) return in == DType::f64 ? "f64" : "f32";
  return multiply == Multiply::byte_quads ? "vnni" : "s16";
}

void Numerics::prepare(const Quantization& given, x86::Requantization& scalars) const {
  if (is_float()) return;
  const bool shifted = in == DType::s8 && multiply == Multiply::byte_quads;
  const int least = is_quantized(out) ? type_of(out).least() : 0;
  std::ranges::fill(scalars.x_zero, given.x_zero + (shifted ? kSignedToUnsigned : 0));
  std::ranges::fill(scalars.x_scale, given.x_scale);
  std::ranges::fill(scalars.r_zero, given.r_zero);
  std::ranges::fill(scalars.r_scale, given.r_scale);
  const float power = std::ldexp(1.0F, -std::clamp(std::ilogb(given.y_scale), -126, 126));
  const float divisor = given.y_scale * power;
  std::ranges::fill(scalars.power, power);
  std::ranges::fill(scalars.divisor, divisor);
  std::ranges::fill(scalars.reciprocal, 1 / divisor);
  std::ranges::fill(scalars.least, static_cast<float>(int64_t{least} - given.y_zero) * divisor);
  std::ranges::fill(scalars.most,
                    static_cast<float>(int64_t{least} + 255 - given.y_zero) * divisor);
  std::ranges::fill(scalars.y_zero, given.y_zero);
}

void Numerics::convert(const std::byte* from, Axis rows, Axis columns, std::byte* to,
                       int64_t to_row_stride) const {
  using std::int16_t, std::int8_t, std::uint8_t;
  const bool pairs = multiply == Multiply::word_pairs;
  auto* function =
      in == DType::s8    ? (pairs ? convert_as<int8_t, int16_t> : convert_as<int8_t, uint8_t>)
      : in == DType::u8  ? (pairs ? convert_as<uint8_t, int16_t> : convert_as<uint8_t, uint8_t>)
      : in == DType::f32 ? convert_as<float, float>
                         : convert_as<double, double>;
  function(from, rows, columns, to, to_row_stride);
}

void Numerics::fill_with_zero(std::byte* to, int64_t count,
                              const x86::Requantization& scalars) const {
  if (multiply == Multiply::word_pairs) {
    std::fill_n(reinterpret_cast<std::int16_t*>(to), count,
                static_cast<std::int16_t>(scalars.x_zero[0]));
  } else {
    std::memset(to, is_float() ? 0 : scalars.x_zero[0], count * operand_bytes());
  }
}

}  // namespace shapejit::cpu
