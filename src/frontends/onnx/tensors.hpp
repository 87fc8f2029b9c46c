// ONNX's types and shapes, and the elements of tensors that the host works out.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "src/core/checks.hpp"
#include "src/frontends/onnx/ort.hpp"

namespace shapejit::onnx {

using Shape = std::vector<int64_t>;
/// It holds any int64 exactly.
using Number = long double;
using Numbers = std::vector<Number>;
using Bytes = std::vector<std::byte>;

/// With ONNX's own values. A tensor may have one that is not listed.
enum class Type : std::uint8_t {
  none = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED,
  f32 = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
  u8 = ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,
  s8 = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,
  s32 = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,
  s64 = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
  boolean = ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL,
  f16 = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
  f64 = ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE,
  bf16 = ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16,
};

inline bool is_float(Type type) {
  return type == Type::f32 || type == Type::f16 || type == Type::bf16 || type == Type::f64;
}
inline bool has_8_bits(Type type) {
  return type == Type::u8 || type == Type::s8;
}
inline bool is_index(Type type) {
  return type == Type::s32 || type == Type::s64;
}
inline bool is_listed(Type type) {
  return is_float(type) || has_8_bits(type) || is_index(type) || type == Type::boolean;
}

/// These four take only the listed types. A graph has bools as u8.
std::string_view dtype_of(Type type);
int64_t bytes_of(Type type);
Numbers decoded(Type type, std::span<const std::byte> bytes);
Bytes encoded(Type type, const Numbers& numbers);

/// As a Cast would leave it.
Number converted(Type type, Number number);

/// Throws InvalidArgument for a shape that no tensor can have.
int64_t count_of(std::span<const int64_t> shape);
std::string text_of(const Shape& shape);
/// Throws InvalidArgument if they do not broadcast.
Shape broadcast(const Shape& one, const Shape& other);
/// Counted from the front.
std::size_t checked_axis(int64_t axis, std::size_t rank);

/// Those that read a dense tensor of `shape` as one of `wanted`.
Shape broadcast_strides(const Shape& shape, const Shape& wanted);
/// The elements of a view, in order.
Numbers viewed(const Numbers& numbers, const Shape& shape, const Shape& strides,
               int64_t offset = 0);

}  // namespace shapejit::onnx
