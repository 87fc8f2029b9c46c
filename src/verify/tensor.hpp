#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "shapejit/operations.hpp"

namespace shapejit::verify {

using std::int64_t;
using Coordinates = std::array<int64_t, 16>;

/// The elements of an operand.
struct Shape {
  std::vector<int64_t> extents{}, strides{};
  /// For images, whose axes are n, channel block, h, w and the channel within the block: how many
  /// channels are real. The rest are padding.
  int64_t channels = -1;

  static Shape dense(const std::vector<int64_t>& extents);
  static Shape none() { return dense({0}); }

  int64_t count() const;
  int64_t channel(const Coordinates& at) const { return at[1] * extents[4] + at[4]; }
  bool is_padding(const Coordinates& at) const { return channels >= 0 && channel(at) >= channels; }

  /// Calls visit(coordinates, offset) for each element, the last axis fastest.
  template <class Visit>
  void for_each(const Visit& visit) const {
    Coordinates at{};
    int64_t offset = 0;
    for (int64_t left = count(); left > 0; --left) {
      visit(at, offset);
      for (std::size_t axis = extents.size(); axis-- > 0;) {
        if (++at[axis] < extents[axis]) {
          offset += strides[axis];
          break;
        }
        offset -= (extents[axis] - 1) * strides[axis];
        at[axis] = 0;
      }
    }
  }
};

/// An operand in host memory, from its lowest address to its highest. Every byte starts as 0xFF,
/// which is NaN in each floating-point type.
class Tensor {
 public:
  static constexpr std::byte kPoison{0xFF};

  Tensor(const Shape& shape, DType dtype);

  /// Values uniform in [-1, 1], or any bits; zeros in the padding, and poison between the elements.
  static Tensor random(const Shape& shape, DType dtype, std::uint64_t seed, bool any_bits);

  /// For the floating-point types.
  double at(int64_t offset) const;
  const std::byte* element(int64_t offset) const { return bytes.data() + origin + offset * size_; }
  std::byte* element(int64_t offset) { return bytes.data() + origin + offset * size_; }

  std::vector<std::byte> bytes;
  int64_t origin = 0;  ///< Bytes before element 0, which negative strides reach.

 private:
  DType dtype_;
  int size_;
};

}  // namespace shapejit::verify
