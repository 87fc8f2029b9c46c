#pragma once

#include "tests/random_conv2d.hpp"

namespace shapejit::test {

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
  if (random.one_in(4)) op.x_strides = random_view(op.x, Layout::nchw, target, random);
  if (random.one_in(4)) {
    const Nchw y{op.x.n, op.k, (op.x.h + pads.h - op.kernel.h) / op.stride.h + 1,
                 (op.x.w + pads.w - op.kernel.w) / op.stride.w + 1};
    op.y_strides = random_view(y, Layout::nchw, target, random);
  }
  if (random.one_in(8)) op.align = 4;
  return op;
}

inline Problem random_local2d(const Target& target, Random& random) {
  if (random.one_in(4)) return random_local_layer<Local2dBackwardData>(target, random);
  if (random.one_in(3)) return random_local_layer<Local2dBackwardWeights>(target, random);
  auto op = random_local_layer<Local2d>(target, random);
  random.choose_epilogue(op);
  if (target.is_cuda()) random.choose_gpu_floats(op);
  return op;
}

}  // namespace shapejit::test
