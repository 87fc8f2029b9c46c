#include <algorithm>

#include "src/checking/sweep/problems/choices.hpp"

namespace shapejit::sweep {
namespace {

/// Strides with gaps, some of them negative.
std::vector<int64_t> random_strides(const std::vector<int64_t>& shape, Random& random) {
  std::vector<int64_t> strides(shape.size());
  int64_t span = random.pick({1, 1, 2});
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = random.one_in(6) ? -span : span;
    span = span * shape[axis] + random.between(0, 3);
  }
  return strides;
}

Transpose random_change_of_layout(Random& random) {
  const auto layout = [&] { return random_value<Layout>(random); };
  return {.shape = {random.between(1, 3), random.between(1, 70), random.between(1, 20),
                    random.between(1, 40)},
          .from = layout(),
          .to = layout(),
          .dtype = random_type(random)};
}

}  // namespace

Problem random_transpose(const Target& /*target*/, Random& random) {
  if (random.one_in(8)) return random_change_of_layout(random);
  Transpose op{.dtype = random_type(random)};
  const int64_t rank = random.one_in(10) ? random.between(0, 16) : random.between(2, 6);
  int64_t room = 100'000;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t most = std::min(room, rank > 6 ? 3 : random.pick<int64_t>({4, 20, 200}));
    const auto place = random.between(0, axis);
    const int64_t extent = random.between(1, most);
    const bool is_round = extent >= 16 && random.one_in(2);
    room /= *op.shape.insert(op.shape.begin() + place, is_round ? extent / 16 * 16 : extent);
    op.perm.insert(op.perm.begin() + random.between(0, axis), axis);
  }
  if (random.one_in(4)) op.x_strides = random_strides(op.shape, random);
  if (!op.x_strides.empty() && random.one_in(3)) op.x_strides[random.between(0, rank - 1)] = 0;
  if (random.one_in(4)) {
    std::vector<int64_t> y_shape;
    for (const int64_t axis : op.perm) y_shape.push_back(op.shape[axis]);
    op.y_strides = random_strides(y_shape, random);
  }
  if (random.one_in(8)) op.align = std::max(std::min(size_of(op.dtype), 8), random.pick({1, 4}));
  return op;
}

template <>
Drawer drawer_of<Transpose>() {
  return {random_transpose, 8, 4};
}

}  // namespace shapejit::sweep
