// Tensors of any rank, as a line gives them: a shape, and strides that may be left out.
#pragma once

#include <fmt/format.h>

#include <vector>

#include "src/core/checks.hpp"

namespace shapejit {

constexpr std::size_t kMostTensorAxes = 8;

/// Throws InvalidProblem.
void check_shape(const std::vector<int64_t>& shape, int64_t least_extent = 0);

inline Nchw as_nchw(const std::vector<int64_t>& four) {
  return {four[0], four[1], four[2], four[3]};
}

std::vector<Axis> dense_axes(const std::vector<int64_t>& extents);

/// Dense if there are no strides. Throws InvalidProblem if there are too few or too many.
std::vector<Axis> view_axes(std::string_view field, const std::vector<int64_t>& extents,
                            const std::vector<int64_t>& strides);

std::vector<int64_t> strides_of(const std::vector<Axis>& axes);
std::vector<Axis> with_strides(std::vector<Axis> axes, const std::vector<int64_t>& strides);

/// Gives each axis of extent 1 its dense stride, and leaves no strides if all are dense.
void normalize_view(const std::vector<int64_t>& extents, std::vector<int64_t>& strides);

/// Whether each of `rank` axes is listed, where -1 is the last. Throws InvalidProblem.
std::vector<bool> listed_axes(std::string_view field, const std::vector<int64_t>& list,
                              std::size_t rank);
/// The reverse, in order.
std::vector<int64_t> list_of_axes(const std::vector<bool>& are_listed);

inline std::string shape_text(const std::vector<int64_t>& shape) {
  return fmt::format("{}", fmt::join(shape, "x"));
}

template <class Op>
std::string write_shape(const Op& op) {
  return shape_text(op.shape);
}

}  // namespace shapejit
