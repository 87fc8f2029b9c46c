#include "src/graph/places.hpp"

#include <algorithm>

namespace shapejit::graph {

Place Place::sliced(int64_t axis, int64_t start, int64_t count, int64_t step) const {
  Place part = *this;
  part.offset += start * strides[axis];
  part.shape[axis] = count;
  part.strides[axis] *= step;
  return part;
}

std::optional<Place> Place::reshaped(const Extents& other) const {
  Place view{storage, offset, other, strides_of(dense_axes(other)), dtype};
  // Each turn takes the fewest last axes of both shapes that have as many elements.
  std::size_t own_end = shape.size();
  for (std::size_t end = other.size(); end > 0;) {
    std::size_t first = end - 1;
    std::size_t own_first = own_end;
    int64_t count = other[first];
    for (int64_t own_count = 1; own_count != count;) {
      own_count < count ? own_count *= shape[--own_first] : count *= other[--first];
    }
    std::optional<int64_t> stride = stride_through(own_first, own_end);
    if (!stride) return std::nullopt;
    for (; end > first; *stride *= other[end]) {
      if (other[--end] > 1) view.strides[end] = *stride;
    }
    own_end = own_first;
  }
  return view;
}

Place Place::broadcast_to(const Extents& other) const {
  Place view{storage, offset, other, Extents(other.size()), dtype};
  for (std::size_t i = 0; i < shape.size(); ++i)
    view.strides[other.size() - shape.size() + i] = shape[i] > 1 ? strides[i] : 0;
  return view;
}

std::optional<int64_t> Place::stride_through(std::size_t first, std::size_t end) const {
  int64_t stride = 0;
  int64_t count = 1;
  for (std::size_t axis = end; axis-- > first; count *= shape[axis]) {
    if (shape[axis] == 1) continue;
    if (count == 1) stride = strides[axis];
    if (real(strides[axis]) != real(stride) * real(count)) return std::nullopt;
  }
  return stride;
}

bool Place::is_dense() const {
  return count_of(shape) == 1 || stride_through(0, shape.size()) == 1;
}

bool Place::is_same_as(const Place& other) const {
  return storage == other.storage && offset == other.offset &&
         broadcast_to(shape).strides == other.broadcast_to(shape).strides;
}

Extents Place::order() const {
  const auto moves = [&](int64_t axis) { return shape[axis] > 1 && strides[axis] != 0; };
  Extents axes = axes_in_order(shape.size());
  Extents moving;
  std::ranges::copy_if(axes, std::back_inserter(moving), moves);
  std::ranges::stable_sort(moving, std::greater(),
                           [&](int64_t axis) { return std::abs(strides[axis]); });
  for (auto next = moving.begin(); int64_t& axis : axes) axis = moves(axis) ? *next++ : axis;
  return axes;
}

Extents strides_in_order(const Extents& shape, const Extents& order) {
  return reordered(strides_of(dense_axes(reordered(shape, order))), inverse_of(order));
}

}  // namespace shapejit::graph
