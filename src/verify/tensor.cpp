#include "src/verify/tensor.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>
#include <random>

namespace shapejit::verify {
namespace {

template <class Value>
Value read(const std::byte* from) {
  Value value;
  std::memcpy(&value, from, sizeof(value));
  return value;
}

template <class Value>
void write(std::byte* to, Value value) {
  std::memcpy(to, &value, sizeof(value));
}

// An f16's exponent and fraction, shifted into an f32, make its value times 2^-112.
double from_f16(std::uint16_t bits) {
  if ((bits & 0x7C00U) == 0x7C00U) return std::numeric_limits<double>::quiet_NaN();
  const double magnitude = std::bit_cast<float>((bits & 0x7FFFU) << 13) * 0x1p112;
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

/// Truncates, which is as good as rounding for test data.
void write_truncated(std::byte* to, DType dtype, double value) {
  if (dtype == DType::f64) write(to, value);
  if (dtype == DType::f32) write(to, static_cast<float>(value));
  if (dtype == DType::bf16) {
    write<std::uint16_t>(to, std::bit_cast<std::uint32_t>(static_cast<float>(value)) >> 16);
  }
  if (dtype == DType::f16) {
    const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value * 0x1p-112));
    write<std::uint16_t>(to, (bits >> 16 & 0x8000U) | (bits >> 13 & 0x7FFFU));
  }
}

}  // namespace

Shape Shape::dense(const std::vector<int64_t>& extents) {
  Shape shape{extents, std::vector<int64_t>(extents.size(), 1)};
  for (std::size_t axis = extents.size(); axis-- > 1;) {
    shape.strides[axis - 1] = shape.strides[axis] * extents[axis];
  }
  return shape;
}

int64_t Shape::count() const {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
}

Tensor::Tensor(const Shape& shape, DType dtype) : dtype_(dtype), size_(size_of(dtype)) {
  if (shape.count() == 0) return;
  int64_t span = size_;
  for (std::size_t axis = 0; axis < shape.extents.size(); ++axis) {
    const int64_t reach = (shape.extents[axis] - 1) * shape.strides[axis] * size_;
    span += std::abs(reach);
    if (reach < 0) origin -= reach;
  }
  bytes.assign(span, kPoison);
}

Tensor Tensor::random(const Shape& shape, DType dtype, std::uint64_t seed, bool any_bits) {
  Tensor tensor(shape, dtype);
  std::mt19937_64 engine(seed);
  shape.for_each([&](const Coordinates& at, int64_t offset) {
    std::byte* element = tensor.element(offset);
    if (shape.is_padding(at)) {
      std::memset(element, 0, tensor.size_);
    } else if (any_bits) {
      const std::array<std::uint64_t, 2> bits = {engine(), tensor.size_ > 8 ? engine() : 0};
      std::memcpy(element, bits.data(), tensor.size_);
    } else {
      write_truncated(element, dtype, static_cast<double>(static_cast<int64_t>(engine())) * 0x1p-63);
    }
  });
  return tensor;
}

double Tensor::at(int64_t offset) const {
  const std::byte* from = element(offset);
  if (dtype_ == DType::f32) return read<float>(from);
  if (dtype_ == DType::f16) return from_f16(read<std::uint16_t>(from));
  if (dtype_ == DType::bf16) return std::bit_cast<float>(std::uint32_t{read<std::uint16_t>(from)} << 16);
  return read<double>(from);
}

}  // namespace shapejit::verify
