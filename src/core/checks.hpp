// The checks that several operations share. Each throws an error that names the field.
#pragma once

#include <fmt/core.h>

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "jit/arithmetic.hpp"
#include "shapejit/error.hpp"
#include "shapejit/operations.hpp"
#include "src/core/types.hpp"
#include "src/core/values.hpp"

namespace shapejit {

/// Together these limits keep every offset and every product of two fields within 64 bits.
constexpr int64_t kMaxExtent = (int64_t{1} << 31) - 1;
constexpr int64_t kMaxElements = int64_t{1} << 48;

template <class Failure = InvalidProblem, class... Args>
void require(bool condition, std::string_view field, fmt::format_string<Args...> message,
             Args&&... args) {
  if (!condition) throw Failure(field, fmt::format(message, std::forward<Args>(args)...));
}

struct Axis {
  int64_t extent;
  int64_t stride;
};

void check_range(std::string_view field, std::initializer_list<int64_t> values, int64_t least,
                 int64_t most = kMaxExtent);

/// The product of the extents, none of which is negative, must be a possible tensor size.
void check_size(std::string_view field, const std::vector<int64_t>& extents);

/// A view must span a possible size.
void check_input_view(std::string_view field, const std::vector<Axis>& axes);

/// Besides, no two elements of an output may share an address.
void check_output_view(std::string_view field, std::vector<Axis> axes);

void check_alignment(std::optional<int64_t> align, DType dtype);

/// A struct can hold any number in an enum.
template <class Enum>
void check_enum(std::string_view field, Enum value) {
  require(static_cast<std::size_t>(value) < names_of(value).size(), field,
          "{} is not a known value", static_cast<int>(value));
}

void check_arithmetic_types(DType dtype, DType out_dtype, Math math);

/// Throws UnsupportedProblem unless an 8-bit sum of this many terms fits s32, and can become `out`.
void check_quantized(DType in, DType out, int64_t terms, std::string_view terms_field);

template <class Op>
void check_epilogue(const Op& op) {
  check_enum("act", op.act);
  check_arithmetic_types(op.dtype, op.out_dtype.value_or(op.dtype), op.math);
  require(op.out_dtype != DType::s32 || op.act == Activation::none || op.act == Activation::relu,
          "act", "an s32 output has no scale, so it takes only none or relu");
  check_alignment(op.align, op.dtype);
}

template <class Op>
void normalize_epilogue(Op& op) {
  if (op.out_dtype == op.dtype) op.out_dtype.reset();
}

}  // namespace shapejit
