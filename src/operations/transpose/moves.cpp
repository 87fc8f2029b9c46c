#include "src/operations/transpose/moves.hpp"

#include <algorithm>
#include <numeric>

#include "src/core/images.hpp"

namespace shapejit::transpose {
namespace {

std::vector<MoveAxis> simplified(const std::vector<MoveAxis>& axes) {
  const auto continues = [](int64_t outer, int64_t inner, int64_t extent) {
    return outer % extent == 0 && outer / extent == inner;
  };
  std::vector<MoveAxis> merged;
  for (const MoveAxis& axis : axes) {
    if (axis.extent == 1) continue;
    if (!merged.empty() && continues(merged.back().x_stride, axis.x_stride, axis.extent) &&
        continues(merged.back().y_stride, axis.y_stride, axis.extent)) {
      merged.back() = {merged.back().extent * axis.extent, axis.x_stride, axis.y_stride};
    } else {
      merged.push_back(axis);
    }
  }
  return merged;
}

Move permuting_move(const Transpose& op) {
  const std::vector<int64_t> perm = permutation_of(op);
  std::vector<int64_t> y_shape;
  y_shape.reserve(perm.size());
  for (const int64_t axis : perm) y_shape.push_back(op.shape[axis]);
  const auto x_strides = op.x_strides.empty() ? dense_strides(op.shape) : op.x_strides;
  const auto y_strides = op.y_strides.empty() ? dense_strides(y_shape) : op.y_strides;
  std::vector<MoveAxis> axes;
  axes.reserve(perm.size());
  for (std::size_t i = 0; i < perm.size(); ++i)
    axes.push_back({y_shape[i], x_strides[perm[i]], y_strides[i]});
  return {simplified(axes), size_of(op.dtype)};
}

/// Moves `groups` groups of `size` channels from channel `first` on. A group is a block of the
/// layout with the larger blocks, or a part of one.
Move channel_move(const Images& x, const Images& y, int64_t first, int64_t groups, int64_t size,
                  int64_t element_bytes) {
  const auto channels = [&](int64_t extent, int64_t step) {
    return MoveAxis{extent, x.offset(0, step, 0, 0), y.offset(0, step, 0, 0)};
  };
  const int64_t small_block = std::min({x.block, y.block, size});
  std::vector<MoveAxis> axes = {
      {y.extents.n, x.strides.n, y.strides.n},   channels(groups, size),
      channels(size / small_block, small_block), channels(small_block, 1),
      {y.extents.h, x.strides.h, y.strides.h},   {y.extents.w, x.strides.w, y.strides.w}};
  std::ranges::stable_sort(axes, std::greater(), &MoveAxis::y_stride);
  Move move{{}, element_bytes, x.offset(0, first, 0, 0), y.offset(0, first, 0, 0)};
  const int64_t end = first + groups * size;
  const int64_t padding = end == y.extents.c ? round_up(end, y.block) - end : 0;
  // The channels of a last block are then the one axis with a stride of 1.
  if (padding > 0) std::erase_if(axes, [](const MoveAxis& axis) { return axis.y_stride == 1; });
  move.axes = simplified(axes);
  if (padding > 0) move.axes.push_back({size, size > 1 ? x.offset(0, 1, 0, 0) : 0, 1, padding});
  return move;
}

std::vector<Move> layout_moves(const Nchw& extents, Layout from, Layout to, int64_t element_bytes) {
  const Images x(extents, from);
  const Images y(extents, to);
  const int64_t large_block = std::max(x.block, y.block);
  const int64_t small_block = std::min(x.block, y.block);
  std::vector<Move> moves;
  int64_t done = 0;
  const auto add = [&](int64_t groups, int64_t size) {
    if (groups * size > 0) moves.push_back(channel_move(x, y, done, groups, size, element_bytes));
    done += groups * size;
  };
  add(extents.c / large_block, large_block);
  add(1, (extents.c - done) / small_block * small_block);
  add(1, extents.c - done);
  return moves;
}

}  // namespace

std::vector<int64_t> permutation_of(const Transpose& op) {
  if (!op.perm.empty()) return op.perm;
  std::vector<int64_t> reversal(op.shape.size());
  std::iota(reversal.rbegin(), reversal.rend(), 0);
  return reversal;
}

std::vector<int64_t> dense_strides(const std::vector<int64_t>& shape) {
  std::vector<int64_t> strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies());
  return strides;
}

std::vector<Move> moves_of(const Transpose& op) {
  if (!op.from || !op.to) return {permuting_move(op)};
  return layout_moves({op.shape[0], op.shape[1], op.shape[2], op.shape[3]}, *op.from, *op.to,
                      size_of(op.dtype));
}

Move with_widest_elements(Move move, int64_t most_bytes) {
  if (move.axes.empty() || move.axes.back().x_stride != 1 || move.axes.back().y_stride != 1)
    return move;
  const MoveAxis inner = move.axes.back();
  move.axes.pop_back();
  int64_t factor = std::max<int64_t>(std::min<int64_t>(most_bytes, 16) / move.element_bytes, 1);
  for (const int64_t count : {inner.extent, inner.padding, move.x_offset, move.y_offset})
    factor = std::gcd(factor, count);
  for (const MoveAxis& axis : move.axes)
    factor = std::gcd(factor, std::gcd(axis.x_stride, axis.y_stride));

  for (MoveAxis& axis : move.axes)
    axis = {axis.extent, axis.x_stride / factor, axis.y_stride / factor};
  if (inner.extent + inner.padding > factor)
    move.axes.push_back({inner.extent / factor, 1, 1, inner.padding / factor});
  return {move.axes, move.element_bytes * factor, move.x_offset / factor, move.y_offset / factor};
}

}  // namespace shapejit::transpose
