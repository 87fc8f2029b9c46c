#include "src/checking/verify/tensor.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <future>
#include <numeric>
#include <thread>

namespace shapejit::verify {
namespace {

template <class Value>
void write(std::byte* to, Value value) {
  std::memcpy(to, &value, sizeof(value));
}

}  // namespace

void Tensor::write_truncated(int64_t offset, double value) {
  std::byte* const to = element(offset);
  if (type_.dtype == DType::f64) write(to, value);
  if (type_.dtype == DType::f32) write(to, static_cast<float>(value));
  if (type_.exponent_bits == 0) {
    const auto whole = static_cast<int64_t>(value);
    std::memcpy(to, &whole, size_);
  }
  if (type_.exponent_bits > 0 && type_.bits <= 16) {
    const auto bits = std::bit_cast<std::uint64_t>(value / widening_);
    const std::uint64_t sign = std::uint64_t{1} << (type_.bits - 1);
    const std::uint64_t narrow =
        (bits >> 63) * sign | (bits >> (52 - type_.fraction_bits())) % sign;
    std::memcpy(to, &narrow, size_);
  }
}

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

int64_t Shape::span() const {
  if (count() == 0) return 0;
  int64_t elements = 1;
  for (std::size_t axis = 0; axis < extents.size(); ++axis)
    elements += (extents[axis] - 1) * std::abs(strides[axis]);
  return elements;
}

int64_t Shape::seek(int64_t index, Coordinates& at) const {
  int64_t offset = 0;
  for (std::size_t axis = extents.size(); axis-- > 0 && index > 0; index /= extents[axis]) {
    at[axis] = index % extents[axis];
    offset += at[axis] * strides[axis];
  }
  return offset;
}

// Plain threads rather than OpenMP's, which belong to the kernels under test.
void in_parallel(int64_t count, int64_t work_per_item,
                 const std::function<void(int64_t begin, int64_t end)>& work) {
  constexpr int64_t kWorkPerThread = 1 << 18;
  static const int64_t cores = std::max(std::thread::hardware_concurrency(), 1U);
  const int64_t parts = std::clamp<int64_t>(
      count / (kWorkPerThread / std::max<int64_t>(work_per_item, 1) + 1), 1, cores);
  std::vector<std::future<void>> helpers;
  for (int64_t part = 1; part < parts; ++part) {
    helpers.push_back(
        std::async(std::launch::async, work, count * part / parts, count * (part + 1) / parts));
  }
  work(0, count / parts);
  for (auto& helper : helpers) helper.get();
}

Tensor::Tensor(const Shape& shape, DType dtype) : type_(type_of(dtype)), size_(size_of(dtype)) {
  if (type_.exponent_bits > 0) widening_ = std::ldexp(1, 1023 - type_.exponent_bias());
  if (shape.count() == 0) return;
  for (std::size_t axis = 0; axis < shape.extents.size(); ++axis) {
    const int64_t reach = (shape.extents[axis] - 1) * shape.strides[axis] * size_;
    if (reach < 0) origin -= reach;
  }
  bytes.assign(shape.span() * size_, kPoison);
}

Tensor Tensor::random(const Shape& shape, DType dtype, std::uint64_t seed, Values values) {
  Tensor tensor(shape, dtype);
  const std::uint64_t stream = scramble(seed);
  shape.for_each(1, [&](const Coordinates& at, int64_t offset, int64_t /*index*/) {
    std::byte* element = tensor.element(offset);
    const std::array<std::uint64_t, 2> bits = {scramble(stream + offset),
                                               scramble(stream - offset - 1)};
    if (shape.is_padding(at)) {
      std::memset(element, 0, tensor.size_);
    } else if (values == Values::any_bits || is_quantized(dtype)) {
      std::memcpy(element, bits.data(), tensor.size_);
    } else {
      const double value = static_cast<double>(static_cast<int64_t>(bits[0])) *
                           (type_of(dtype).exponent_bits > 0 ? 0x1p-63 : 0x1p-48);
      tensor.write_truncated(offset, values == Values::one_sign ? std::abs(value) : value);
    }
  });
  return tensor;
}

Tensor Tensor::drawn(const Shape& shape, DType dtype, std::uint64_t seed, const Draw& draw) {
  Tensor tensor(shape, dtype);
  shape.for_each(1, [&](const Coordinates& /*at*/, int64_t offset, int64_t /*index*/) {
    tensor.write_truncated(offset, draw(scramble(scramble(seed) + offset), offset));
  });
  return tensor;
}

}  // namespace shapejit::verify
