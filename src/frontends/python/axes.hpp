// The extents and strides of an array. Strides count elements.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

namespace shapejit::python {

using std::int64_t;

struct Axis {
  bool operator==(const Axis&) const = default;

  int64_t extent, stride;
};

/// Off the heap, as every call makes several.
class Axes {
 public:
  Axes() = default;
  Axes(std::initializer_list<Axis> axes) {
    for (const Axis& axis : axes) push_back(axis);
  }

  static Axes of(const std::vector<int64_t>& shape, const std::vector<int64_t>& strides);
  /// With row-major strides.
  static Axes dense(const std::vector<int64_t>& shape);

  void push_back(const Axis& axis);
  const Axis* begin() const { return axes_.data(); }
  const Axis* end() const { return begin() + rank_; }
  bool operator==(const Axes& other) const { return std::ranges::equal(*this, other); }

  int64_t count() const;
  /// The least and the greatest offset of an element.
  std::pair<int64_t, int64_t> reach() const;
  /// Sorted by their strides, the largest first.
  Axes as_stored() const;
  /// Without those of extent 1.
  Axes squeezed() const;
  /// Without those that are broadcast either.
  Axes moving() const;
  /// An axis that is broadcast gets the extent 1.
  Axes with_broadcast_as_1() const;
  std::vector<int64_t> shape() const;
  std::vector<int64_t> strides() const;

 private:
  std::array<Axis, 16> axes_;
  std::size_t rank_ = 0;
};

}  // namespace shapejit::python
