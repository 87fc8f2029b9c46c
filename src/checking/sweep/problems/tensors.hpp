// The random choices that the operations of a nest share.
#pragma once

#include <algorithm>

#include "src/checking/sweep/problems/choices.hpp"

namespace shapejit::sweep {

/// Of up to about 100,000 elements. Some extents are long, and many are whole vectors.
inline std::vector<int64_t> random_shape(int64_t least_rank, int64_t most_rank, Random& random) {
  std::vector<int64_t> shape;
  int64_t room = 100'000;
  for (int64_t rank = random.between(
           least_rank, random.one_in(10) ? most_rank : std::min<int64_t>(most_rank, 4));
       rank > 0; --rank) {
    const int64_t extent = random.between(
        1, std::min(room, random.pick<int64_t>({4, 4, 20, 20, 200, 200, 3000, 100'000})));
    const bool is_round = extent >= 8 && random.one_in(2);
    room /= *shape.insert(shape.begin() + random.between(0, std::ssize(shape)),
                          is_round ? extent / 8 * 8 : extent);
  }
  return shape;
}

/// Mostly dense, and else with the axes in any order, with or without gaps.
inline std::vector<int64_t> random_tensor_view(const std::vector<int64_t>& shape,
                                               bool may_broadcast, Random& random) {
  if (!random.one_in(3)) return {};
  std::vector<int64_t> order;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis)
    order.insert(order.begin() + (random.one_in(2) ? 0 : random.between(0, axis)), axis);
  const bool has_gaps = random.one_in(2);
  std::vector<int64_t> strides(shape.size());
  int64_t span = has_gaps ? random.pick({1, 1, 1, 2}) : 1;
  for (const int64_t axis : order) {
    if (may_broadcast && random.one_in(12)) continue;
    strides[axis] = has_gaps && random.one_in(6) ? -span : span;
    span = span * shape[axis] + (has_gaps ? random.pick({0, 1, 3, 8}) : 0);
  }
  return strides;
}

/// In any order, and counted from either end. None means the last.
inline std::vector<int64_t> random_axes(int64_t rank, Random& random) {
  std::vector<int64_t> axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (random.one_in(3))
      axes.insert(axes.begin() + random.between(0, std::ssize(axes)),
                  random.one_in(4) ? axis - rank : axis);
  }
  return axes;
}

template <class Op>
void choose_nest_types(Op& op, const Target& target, Random& random, bool takes_bytes = false) {
  const auto any = [&] {
    return random_type(
        random, takes_bytes && random.one_in(3) ? &Type::is_quantized : &Type::is_f32_or_half);
  };
  if (target.is_cuda() || random.one_in(4)) op.dtype = any();
  if (random.one_in(6)) op.out_dtype = any();
  if (random.one_in(8)) op.align = std::max(size_of(op.dtype), random.pick({1, 4, 8, 64}));
}

template <class Op>
void choose_images(Op& op, const Target& target, Random& random) {
  choose_nest_types(op, target, random);
  const bool is_deep = random.one_in(12);
  op.x = {random.between(1, 3),
          is_deep ? random.between(100, 700) : random.pick({1, 3, 8, 16, 19, 40, 64}),
          random.between(1, is_deep ? 6 : 24),
          random.between(1, is_deep ? 12 : random.pick({24, 24, 100, 600}))};
  op.layout = random.pick({Layout::nchw, Layout::nhwc});
  if (random.one_in(5)) op.x_strides = random_view(op.x, op.layout, target, random);
}

template <class Op>
Problem with_random_output_images(Op op, const Target& target, Random& random) {
  const std::vector<int64_t> y = Problem(op).operands().back().shape;
  if (random.one_in(5))
    op.y_strides = random_view({y[0], y[1], y[2], y[3]}, op.layout, target, random);
  return sometimes_with_expression(op, target, random);
}

}  // namespace shapejit::sweep
