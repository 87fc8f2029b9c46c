#include "src/frontends/python/axes.hpp"

#include <cstdlib>
#include <stdexcept>

namespace shapejit::python {

Axes Axes::of(const std::vector<int64_t>& shape, const std::vector<int64_t>& strides) {
  Axes axes;
  for (std::size_t i = 0; i < shape.size(); ++i) axes.push_back({shape[i], strides.at(i)});
  return axes;
}

Axes Axes::dense(const std::vector<int64_t>& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (std::size_t i = shape.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * shape[i - 1];
  return of(shape, strides);
}

void Axes::push_back(const Axis& axis) {
  if (rank_ == axes_.size()) throw std::invalid_argument("an array may have at most 16 axes");
  axes_[rank_++] = axis;
}

int64_t Axes::count() const {
  int64_t count = 1;
  for (const Axis& axis : *this) count *= axis.extent;
  return count;
}

std::pair<int64_t, int64_t> Axes::reach() const {
  int64_t least = 0;
  int64_t greatest = 0;
  for (const Axis& axis : *this)
    (axis.stride < 0 ? least : greatest) += std::max<int64_t>(axis.extent - 1, 0) * axis.stride;
  return {least, greatest};
}

Axes Axes::as_stored() const {
  Axes sorted = *this;
  std::ranges::stable_sort(sorted.axes_.begin(), sorted.axes_.begin() + rank_, std::greater(),
                           [](const Axis& axis) { return std::abs(axis.stride); });
  return sorted;
}

Axes Axes::squeezed() const {
  Axes kept;
  for (const Axis& axis : *this) {
    if (axis.extent > 1) kept.push_back(axis);
  }
  return kept;
}

Axes Axes::moving() const {
  Axes kept;
  for (const Axis& axis : *this) {
    if (axis.extent > 1 && axis.stride != 0) kept.push_back(axis);
  }
  return kept;
}

Axes Axes::with_broadcast_as_1() const {
  Axes all;
  for (const Axis& axis : *this) all.push_back({axis.stride == 0 ? 1 : axis.extent, axis.stride});
  return all;
}

std::vector<int64_t> Axes::shape() const {
  std::vector<int64_t> extents;
  for (const Axis& axis : *this) extents.push_back(axis.extent);
  return extents;
}

std::vector<int64_t> Axes::strides() const {
  std::vector<int64_t> strides;
  for (const Axis& axis : *this) strides.push_back(axis.stride);
  return strides;
}

}  // namespace shapejit::python
