#include <algorithm>

#include "src/checking/sweep/problems/choices.hpp"

namespace shapejit::sweep {
namespace {

/// The layer of any of the three operations.
template <class Op>
Op random_local_layer(const Target& target, Random& random) {
  const auto channels = [&] {
    return random.one_in(2) ? random.between(1, 20) : random.pick<int64_t>({4, 8, 16, 16, 32, 80});
  };
  Op op{.groups = random.one_in(3) ? random.between(2, 4) : 1, .flip = random.one_in(4)};
  op.k = op.groups * channels();
  op.kernel = random.pick<Size2d>({1, 3, 3, {random.between(1, 5), random.between(1, 7)}});
  if (random.one_in(3)) op.stride = {random.between(1, 3), random.between(1, 4)};
  op.pad = random.pick<Padding>(
      {0,
       1,
       {random.between(0, 3), random.between(0, 5), random.between(0, 5), random.between(0, 3)}});
  const Size2d pads(op.pad.top + op.pad.bottom, op.pad.left + op.pad.right);
  op.x = {random.pick<int64_t>({1, 1, 2, random.between(3, 9), random.between(10, 70), 32}),
          op.groups * channels(), std::max<int64_t>(op.kernel.h - pads.h, 1) + random.between(0, 4),
          std::max<int64_t>(op.kernel.w - pads.w, 1) + random.between(0, random.pick({4, 20}))};
  if (random.one_in(kOneLongSumIn)) {
    // Each of the three passes sums over one of these.
    *random.pick({&op.x.n, &op.x.c, &op.k}) = op.groups * random.between(130, 700);
    op.x.h = op.kernel.h;
    op.x.w = op.kernel.w + 1;
  }
  if (random.one_in(4)) op.x_strides = random_view(op.x, Layout::nchw, target, random);
  if (random.one_in(4)) {
    const Nchw y{op.x.n, op.k, (op.x.h + pads.h - op.kernel.h) / op.stride.h + 1,
                 (op.x.w + pads.w - op.kernel.w) / op.stride.w + 1};
    op.y_strides = random_view(y, Layout::nchw, target, random);
  }
  if (random.one_in(8)) op.align = 4;
  return op;
}

template <class Op>
Problem random_gradient(const Target& target, Random& random) {
  return random_local_layer<Op>(target, random);
}

Problem random_forward(const Target& target, Random& random) {
  auto op = random_local_layer<Local2d>(target, random);
  choose_epilogue(op, random);
  if (target.is_cuda()) choose_gpu_floats(op, random);
  if (!target.is_cuda()) choose_cpu_options(op, random);
  return sometimes_with_expression(op, target, random);
}

}  // namespace

Problem random_local2d(const Target& target, Random& random) {
  return random.pick({random_forward, random_forward, random_gradient<Local2dBackwardData>,
                      random_gradient<Local2dBackwardWeights>})(target, random);
}

template <>
Drawer drawer_of<Local2d>() {
  return {random_forward, 4, 2};
}

template <>
Drawer drawer_of<Local2dBackwardData>() {
  return {random_gradient<Local2dBackwardData>, 2, 1};
}

template <>
Drawer drawer_of<Local2dBackwardWeights>() {
  return {random_gradient<Local2dBackwardWeights>, 2, 1};
}

}  // namespace shapejit::sweep
