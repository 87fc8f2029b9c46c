#include "src/checking/sweep/problems/tensors.hpp"

namespace shapejit::sweep {
namespace {

Problem random_resize2d(const Target& target, Random& random) {
  Resize2d op{.mode = random_value<Interpolation>(random)};
  choose_images(op, target, random);
  op.align_corners = op.mode == Interpolation::bilinear && random.one_in(2);
  const auto resized = [&](int64_t side, std::optional<double>& scale) {
    if (random.one_in(2)) return random.between(1, 2 * side);
    const double factor = random.pick({0.3, 0.5, 1.0, 1.7, 2.0, 2.0, 3.0});
    if (random.one_in(2)) scale = factor;
    return std::max<int64_t>(static_cast<int64_t>(static_cast<double>(side) * factor), 1);
  };
  op.size.h = resized(op.x.h, op.scale_h);
  op.size.w = resized(op.x.w, op.scale_w);
  return with_random_output_images(op, target, random);
}

}  // namespace

template <>
Drawer drawer_of<Resize2d>() {
  return {random_resize2d, 12, 1};
}

}  // namespace shapejit::sweep
