#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <vector>

#include "src/core/types.hpp"

namespace shapejit::verify {

using std::int64_t;
using Coordinates = std::array<int64_t, 16>;

/// SplitMix64's finalizer: random bits that depend on `counter` alone.
constexpr std::uint64_t scramble(std::uint64_t counter) {
  std::uint64_t bits = (counter + 1) * 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31);
}

/// Shares `count` items among threads, if they are enough work.
void in_parallel(int64_t count, int64_t work_per_item,
                 const std::function<void(int64_t begin, int64_t end)>& work);

/// The elements of an operand.
struct Shape {
  std::vector<int64_t> extents{}, strides{};
  /// For images, whose axes are n, channel block, h, w and the channel within the block: how many
  /// channels are real. The rest are padding.
  int64_t channels = -1;

  static Shape dense(const std::vector<int64_t>& extents);

  int64_t count() const;
  /// Elements from the lowest address to just past the highest.
  int64_t span() const;
  int64_t channel(const Coordinates& at) const { return at[1] * extents[4] + at[4]; }
  bool is_images() const { return channels >= 0; }
  bool is_padding(const Coordinates& at) const { return is_images() && channel(at) >= channels; }

  /// Calls visit(coordinates, offset, index) for each element; the index counts the last axis
  /// fastest. A large shape is shared among threads.
  template <class Visit>
  void for_each(int64_t work_per_element, const Visit& visit) const {
    in_parallel(count(), work_per_element, [&](int64_t begin, int64_t end) {
      Coordinates at{};
      int64_t offset = seek(begin, at);
      for (int64_t index = begin; index < end; ++index) {
        visit(at, offset, index);
        for (std::size_t axis = extents.size(); axis-- > 0;) {
          if (++at[axis] < extents[axis]) {
            offset += strides[axis];
            break;
          }
          offset -= (extents[axis] - 1) * strides[axis];
          at[axis] = 0;
        }
      }
    });
  }

 private:
  /// Finds the element of this index, and returns its offset.
  int64_t seek(int64_t index, Coordinates& at) const;
};

/// What a random tensor holds. An 8-bit type always takes its whole range, and s32 is scaled to 16
/// bits.
enum class Values : std::uint8_t {
  both_signs,  ///< Uniform over [-1, 1].
  one_sign,    ///< Uniform over [0, 1], so that no term of a sum cancels another's error.
  any_bits,
};

/// Makes the element at this offset from random bits.
using Draw = std::function<double(std::uint64_t bits, int64_t offset)>;

/// An operand in host memory, from its lowest address to its highest. Every byte starts as 0xFF,
/// which is NaN in each floating-point type.
class Tensor {
 public:
  static constexpr std::byte kPoison{0xFF};

  Tensor() = default;
  Tensor(const Shape& shape, DType dtype);

  /// There are zeros in the padding, and poison between the elements.
  static Tensor random(const Shape& shape, DType dtype, std::uint64_t seed, Values values);

  static Tensor drawn(const Shape& shape, DType dtype, std::uint64_t seed, const Draw& draw);

  double at(int64_t offset) const {
    if (type_.dtype == DType::f32) return read<float>(offset);
    if (type_.dtype == DType::f64) return read<double>(offset);
    if (type_.dtype == DType::s8) return read<std::int8_t>(offset);
    if (type_.dtype == DType::u8) return read<std::uint8_t>(offset);
    if (type_.dtype == DType::s32) return read<std::int32_t>(offset);
    if (type_.dtype == DType::s64) return static_cast<double>(read<std::int64_t>(offset));
    if (type_.dtype == DType::e4m3) return value_of_e4m3(read<std::uint8_t>(offset));
    const std::uint64_t bits = read<std::uint16_t>(offset);
    const std::uint64_t magnitude = (bits & 0x7FFFU) << (52 - type_.fraction_bits());
    const bool is_finite = (magnitude >> 52) + 1 < 1U << type_.exponent_bits;
    return std::bit_cast<double>(bits >> 15 << 63 | magnitude | (is_finite ? 0 : 0x7FFULL << 52)) *
           widening_;
  }

  /// Truncates, which is as good as rounding for test data.
  void write_truncated(int64_t offset, double value);

  const std::byte* element(int64_t offset) const { return bytes.data() + origin + offset * size_; }
  std::byte* element(int64_t offset) { return bytes.data() + origin + offset * size_; }

  bool is_empty() const { return bytes.empty(); }
  int element_bytes() const { return size_; }

  std::vector<std::byte> bytes;
  int64_t origin = 0;  ///< Bytes before element 0, which negative strides reach.

 private:
  template <class Value>
  Value read(int64_t offset) const {
    Value value;
    std::memcpy(&value, element(offset), sizeof(value));
    return value;
  }

  double value_of_e4m3(std::uint64_t bits) const {
    if ((bits & 0x7FU) == 0x7FU) return std::numeric_limits<double>::quiet_NaN();
    return std::bit_cast<double>(bits >> 7 << 63 | (bits & 0x7FU) << 49) * widening_;
  }

  Type type_{};
  int size_ = 0;
  /// A narrow float's exponent and fraction, shifted into an f64, make its value divided by this.
  double widening_ = 1;
};

}  // namespace shapejit::verify
