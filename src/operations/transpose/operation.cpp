#include "src/operations/transpose/operation.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "src/core/checks.hpp"
#include "src/operations/transpose/moves.hpp"
#include "src/operations/transpose/planners.hpp"

namespace shapejit {
namespace {

using transpose::kMostAxes;

std::vector<int64_t> identity(std::size_t rank) {
  std::vector<int64_t> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

bool is_empty(const Transpose& op) {
  return std::ranges::find(op.shape, 0) != op.shape.end();
}

/// Only bits move, so one type stands for all of its size.
DType type_of_same_size(DType dtype) {
  for (const DType standard : {DType::u8, DType::f16, DType::f32, DType::f64}) {
    if (size_of(standard) == size_of(dtype)) return standard;
  }
  return dtype;
}

std::vector<int64_t> shape_of_y(const Transpose& op) {
  std::vector<int64_t> shape = transpose::permutation_of(op);
  for (int64_t& axis : shape) axis = op.shape[axis];
  return shape;
}

void check_layout_change(const Transpose& op) {
  require(op.from.has_value(), "from", "is missing; to needs it");
  require(op.to.has_value(), "to", "is missing; from needs it");
  check_enum("from", op.from.value_or(Layout::nchw));
  check_enum("to", op.to.value_or(Layout::nchw));
  require(op.shape.size() == 4, "shape", "a change of layout needs NxCxHxW");
  require(op.perm.empty(), "perm", "cannot be combined with from and to");
  require(op.x_strides.empty(), "x_strides", "cannot be combined with from and to");
  require(op.y_strides.empty(), "y_strides", "cannot be combined with from and to");
}

/// The plainest problem that makes the same move.
Transpose problem_of(std::vector<transpose::MoveAxis> axes) {
  std::ranges::stable_sort(axes, std::greater(),
                           [](const auto& axis) { return std::abs(axis.y_stride); });
  std::vector<int64_t> x_order = identity(axes.size());
  std::ranges::stable_sort(x_order, std::greater(),
                           [&](int64_t i) { return std::abs(axes[i].x_stride); });
  Transpose op;
  op.perm.resize(axes.size());
  std::vector<int64_t> y_shape;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    op.shape.push_back(axes[x_order[i]].extent);
    op.x_strides.push_back(axes[x_order[i]].x_stride);
    op.perm[x_order[i]] = static_cast<int64_t>(i);
    y_shape.push_back(axes[i].extent);
    op.y_strides.push_back(axes[i].y_stride);
  }
  if (op.x_strides == transpose::dense_strides(op.shape)) op.x_strides.clear();
  if (op.y_strides == transpose::dense_strides(y_shape)) op.y_strides.clear();
  return op;
}

}  // namespace

void Operation<Transpose>::validate(const Transpose& op) {
  check_enum("dtype", op.dtype);
  check_alignment(op.align, op.dtype);
  require(op.shape.size() <= kMostAxes, "shape", "has {} axes, past the limit of {}",
          op.shape.size(), kMostAxes);
  // Not kMaxExtent, as normalization merges axes.
  for (const int64_t extent : op.shape) check_range("shape", {extent}, 0, kMaxElements);
  check_size("shape", op.shape);
  if (op.from || op.to) check_layout_change(op);

  const std::vector<int64_t> perm = transpose::permutation_of(op);
  require(
      perm.size() == op.shape.size() && std::ranges::is_permutation(perm, identity(perm.size())),
      "perm", "must list each of the {} axes once, counting from 0; got {}", op.shape.size(),
      to_text(perm));
  check_input_view("x_strides", view_axes("x_strides", op.shape, op.x_strides));
  check_output_view("y_strides", view_axes("y_strides", shape_of_y(op), op.y_strides));
}

Transpose Operation<Transpose>::normalize(Transpose op) {
  const DType dtype = type_of_same_size(op.dtype);
  const auto align = op.align;
  if (is_empty(op)) {
    op = {.shape = {0}};
  } else if (const auto moves = transpose::moves_of(op);
             moves.size() == 1 && !moves.front().is_padded()) {
    // Putting the axes in order can make neighbours of two that then merge.
    op = problem_of(transpose::moves_of(problem_of(moves.front().axes)).front().axes);
  }
  op.dtype = dtype;
  op.align = align;
  return op;
}

OperandTable Operation<Transpose>::operands(const Transpose& op) {
  if (op.from && op.to) {
    const Nchw extents{op.shape[0], op.shape[1], op.shape[2], op.shape[3]};
    return {input("x", op.dtype, axes_of(Images(extents, *op.from))),
            output("y", op.dtype, axes_of(Images(extents, *op.to)))};
  }
  return {input("x", op.dtype, view_axes("x_strides", op.shape, op.x_strides)),
          output("y", op.dtype, view_axes("y_strides", shape_of_y(op), op.y_strides))};
}

Plans Operation<Transpose>::plan(const Transpose& op, const SharedFormula& /*formula*/,
                                 const Machine& machine) {
  if (machine.is_cuda()) return transpose::plan_on_cuda(op, machine);
  return transpose::plan_on_cpu(op, machine.isa());
}

std::vector<Transpose> Operation<Transpose>::exemplars(const Transpose& op,
                                                       const Machine& /*machine*/) {
  std::vector<Transpose> all = {{.shape = {2, 2}, .dtype = op.dtype}};
  // Elements that are aligned only to 8 bytes move in halves.
  if (op.dtype == DType::c128) all.push_back({.shape = {2, 2}, .dtype = DType::f64});
  return all;
}

std::unique_ptr<Plan> Operation<Transpose>::plan_generic(const Transpose& op,
                                                         const SharedFormula& /*formula*/,
                                                         const Transpose& exemplar,
                                                         const Machine& machine) {
  if (machine.is_cuda())
    return transpose::generic_plan_on_cuda(op, size_of(exemplar.dtype), machine);
  return transpose::generic_plan_on_cpu(op, machine.isa());
}

}  // namespace shapejit
