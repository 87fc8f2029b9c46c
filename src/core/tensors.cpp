#include "src/core/tensors.hpp"

#include <algorithm>

namespace shapejit {

void check_shape(const std::vector<int64_t>& shape, int64_t least_extent) {
  require(shape.size() <= kMostTensorAxes, "shape", "has {} axes, past the limit of {}",
          shape.size(), kMostTensorAxes);
  for (const int64_t extent : shape) check_range("shape", {extent}, least_extent, kMaxElements);
  check_size("shape", shape);
}

std::vector<Axis> dense_axes(const std::vector<int64_t>& extents) {
  std::vector<Axis> axes(extents.size());
  int64_t stride = 1;
  for (std::size_t i = extents.size(); i-- > 0; stride *= extents[i])
    axes[i] = {extents[i], stride};
  return axes;
}

std::vector<Axis> view_axes(std::string_view field, const std::vector<int64_t>& extents,
                            const std::vector<int64_t>& strides) {
  if (strides.empty()) return dense_axes(extents);
  require(strides.size() == extents.size(), field, "expected {} strides, got {}", extents.size(),
          strides.size());
  return with_strides(dense_axes(extents), strides);
}

std::vector<int64_t> strides_of(const std::vector<Axis>& axes) {
  std::vector<int64_t> strides(axes.size());
  std::ranges::transform(axes, strides.begin(), &Axis::stride);
  return strides;
}

std::vector<Axis> with_strides(std::vector<Axis> axes, const std::vector<int64_t>& strides) {
  for (std::size_t i = 0; i < axes.size(); ++i) axes[i].stride = strides[i];
  return axes;
}

void normalize_view(const std::vector<int64_t>& extents, std::vector<int64_t>& strides) {
  const std::vector<int64_t> dense = strides_of(dense_axes(extents));
  for (std::size_t i = 0; i < strides.size(); ++i) {
    if (extents[i] == 1) strides[i] = dense[i];
  }
  if (strides == dense) strides.clear();
}

std::vector<bool> listed_axes(std::string_view field, const std::vector<int64_t>& list,
                              std::size_t rank) {
  std::vector<bool> are_listed(rank);
  const auto count = static_cast<int64_t>(rank);
  for (const int64_t axis : list) {
    require(axis >= -count && axis < count, field, "there is no axis {} among {}", axis, rank);
    require(!are_listed[(axis + count) % count], field, "axis {} is listed twice", axis);
    are_listed[(axis + count) % count] = true;
  }
  return are_listed;
}

std::vector<int64_t> list_of_axes(const std::vector<bool>& are_listed) {
  std::vector<int64_t> list;
  for (int64_t axis = 0; axis < std::ssize(are_listed); ++axis) {
    if (are_listed[axis]) list.push_back(axis);
  }
  return list;
}

}  // namespace shapejit
