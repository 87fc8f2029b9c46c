#include "src/frontends/onnx/tensors.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace shapejit::onnx {
namespace {

/// Calls visit(an element of the type, the type's name in a graph).
template <class Visit>
auto with_element_of(Type type, const Visit& visit) {
  switch (type) {
    case Type::f32:
      return visit(float{}, "f32");
    case Type::f64:
      return visit(double{}, "f64");
    case Type::f16:
      return visit(Ort::Float16_t{}, "f16");
    case Type::bf16:
      return visit(Ort::BFloat16_t{}, "bf16");
    case Type::s8:
      return visit(std::int8_t{}, "s8");
    case Type::s32:
      return visit(std::int32_t{}, "s32");
    case Type::s64:
      return visit(std::int64_t{}, "s64");
    case Type::u8:
    case Type::boolean:
      return visit(std::uint8_t{}, "u8");
    default:
      throw UnsupportedProblem("",
                               fmt::format("ONNX's type {} is unknown", static_cast<int>(type)));
  }
}

template <class Element>
Number number_of(Element element) {
  if constexpr (std::is_class_v<Element>) {
    return element.ToFloat();
  } else {
    return element;
  }
}

template <class Element>
Element element_of(Number number) {
  if constexpr (std::is_class_v<Element>) {
    return Element(static_cast<float>(number));
  } else if constexpr (std::is_integral_v<Element>) {
    const bool fits = number >= -0x1p63L && number < 0x1p63L;
    return static_cast<Element>(fits ? static_cast<int64_t>(number)
                                     : std::numeric_limits<int64_t>::min());
  } else {
    return static_cast<Element>(number);
  }
}

}  // namespace

std::string_view dtype_of(Type type) {
  return with_element_of(type, [](auto /*element*/, std::string_view name) { return name; });
}

int64_t bytes_of(Type type) {
  return with_element_of(type,
                         [](auto element, auto /*name*/) { return int64_t{sizeof(element)}; });
}

Numbers decoded(Type type, std::span<const std::byte> bytes) {
  return with_element_of(type, [&](auto element, auto /*name*/) {
    Numbers numbers;
    numbers.reserve(bytes.size() / sizeof(element));
    for (std::size_t at = 0; at < bytes.size(); at += sizeof(element)) {
      std::memcpy(static_cast<void*>(&element), &bytes[at], sizeof(element));
      numbers.push_back(number_of(element));
    }
    return numbers;
  });
}

Bytes encoded(Type type, const Numbers& numbers) {
  return with_element_of(type, [&]<class Element>(Element element, auto /*name*/) {
    Bytes bytes(numbers.size() * sizeof(element));
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      element = element_of<Element>(numbers[i]);
      std::memcpy(&bytes[i * sizeof(element)], &element, sizeof(element));
    }
    return bytes;
  });
}

Number converted(Type type, Number number) {
  if (type == Type::boolean) return number != 0 ? 1 : 0;
  return with_element_of(type, [&]<class Element>(Element /*element*/, auto /*name*/) {
    return number_of(element_of<Element>(number));
  });
}

int64_t count_of(std::span<const int64_t> shape) {
  int64_t count = 1;
  int64_t bound = 1;
  for (const int64_t extent : shape) {
    require<InvalidArgument>(extent >= 0 && extent <= kMaxElements / bound, "",
                             "no tensor has the shape [{}]", fmt::join(shape, ", "));
    count *= extent;
    bound *= std::max<int64_t>(extent, 1);
  }
  return count;
}

std::string text_of(const Shape& shape) {
  return fmt::format("{}", shape);
}

Shape broadcast(const Shape& one, const Shape& other) {
  if (one.size() < other.size()) return broadcast(other, one);
  Shape shape = one;
  for (std::size_t i = 0; i < other.size(); ++i) {
    int64_t& extent = shape[one.size() - other.size() + i];
    require<InvalidArgument>(extent == other[i] || extent == 1 || other[i] == 1, "",
                             "{} does not broadcast against {}", other, one);
    if (extent == 1) extent = other[i];
  }
  return shape;
}

std::size_t checked_axis(int64_t axis, std::size_t rank) {
  const auto axes = static_cast<int64_t>(rank);
  require<InvalidArgument>(axis >= -axes && axis < axes, "", "there is no axis {} among {}", axis,
                           rank);
  return axis < 0 ? axis + axes : axis;
}

Shape broadcast_strides(const Shape& shape, const Shape& wanted) {
  Shape strides(wanted.size());
  int64_t stride = 1;
  for (std::size_t back = 1; back <= shape.size(); ++back) {
    const int64_t extent = shape[shape.size() - back];
    if (extent != 1) strides[wanted.size() - back] = std::exchange(stride, stride * extent);
  }
  return strides;
}

Numbers viewed(const Numbers& numbers, const Shape& shape, const Shape& strides, int64_t offset) {
  Numbers result(count_of(shape));
  Shape index(shape.size());
  for (Number& number : result) {
    number = numbers.at(offset);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= std::exchange(index[axis], 0) * strides[axis];
    }
  }
  return result;
}

}  // namespace shapejit::onnx
