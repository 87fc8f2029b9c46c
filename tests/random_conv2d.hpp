#pragma once

#include "tests/sweep.hpp"

namespace shapejit::test {

/// Picks a type and layout that the target has kernels for.
inline Conv2d for_target(Conv2d conv, const Target& target, Random& random) {
  if (target.is_cuda()) {
    conv.layout =
        random.one_in(3) ? random.pick({Layout::nchw, Layout::nchw, Layout::nchw8}) : Layout::nhwc;
    random.choose_gpu_floats(conv);
  } else {
    conv.layout = random.pick({Layout::nchw, Layout::nhwc, Layout::nchw8});
  }
  return conv;
}

/// A view with gaps, whose axes may run backwards.
inline Nchw random_view(const Nchw& extents, Layout layout, const Target& target, Random& random) {
  const int64_t gap = target.is_cuda() ? random.pick<int64_t>({1, 2, 8, 16}) : 1;
  const int64_t block = layout == Layout::nchw8 ? 8 : layout == Layout::nchw4 ? 4 : 1;
  int64_t span = random.one_in(4) ? 2 * block : block;
  const auto next = [&](int64_t extent) {
    const int64_t stride = span;
    span = span * extent + gap * random.between(0, 2);
    return random.one_in(6) ? -stride : stride;
  };
  Nchw strides;
  if (layout == Layout::nhwc) strides.c = next(extents.c);
  strides.w = next(extents.w);
  strides.h = next(extents.h);
  if (layout != Layout::nhwc) strides.c = next((extents.c + block - 1) / block);
  strides.n = next(extents.n);
  return strides;
}

inline void add_groups_and_quantization(Conv2d& conv, Random& random) {
  if (random.one_in(3)) {
    conv.groups = random.between(2, random.pick({5, 40}));
    const auto inputs = random.pick<int64_t>({1, 1, 1, 2, 3, 4, 8, conv.groups > 5 ? 5 : 16,
                                              conv.groups > 5 ? 6 : 20, conv.groups > 5 ? 1 : 64});
    conv.x.c = conv.groups * inputs;
    conv.k =
        conv.groups * (random.one_in(3) ? random.between(1, conv.groups > 5 ? 4 : 40) : inputs);
  }
  conv.per_sample = random.one_in(8);
  if (random.one_in(3)) {
    conv.layout = random.pick({Layout::nhwc, Layout::nchw4});
    random.make_quantized(conv);
  }
}

inline Conv2d random_conv2d(const Target& target, Random& random) {
  const auto channels = [&] {
    return random.one_in(2) ? random.between(1, 40)
                            : random.pick<int64_t>({8, 16, 24, 64, 72, 128, 136, 256});
  };
  const auto sometimes = [&](int64_t most) {
    return random.one_in(3) ? Size2d{random.between(1, most), random.between(1, most)} : 1;
  };
  Conv2d conv = for_target({.k = channels()}, target, random);
  conv.kernel = random.pick<Size2d>({1, 3, 3, {random.between(1, 5), random.between(1, 7)}});
  conv.stride = sometimes(3);
  conv.dilation = sometimes(3);
  conv.pad = random.pick<Padding>(
      {0,
       1,
       {random.between(0, 4), random.between(0, 9), random.between(0, 9), random.between(0, 4)}});
  const Size2d reach((conv.kernel.h - 1) * conv.dilation.h + 1,
                     (conv.kernel.w - 1) * conv.dilation.w + 1);
  const Size2d pads(conv.pad.top + conv.pad.bottom, conv.pad.left + conv.pad.right);
  conv.x = {random.pick<int64_t>({1, 1, 2, 3}), channels(),
            std::max<int64_t>(reach.h - pads.h, 1) + random.between(0, 16),
            std::max<int64_t>(reach.w - pads.w, 1) + random.between(0, 32)};
  conv.flip = random.one_in(4);
  conv.w_layout = random.pick({WeightLayout::oihw, WeightLayout::ohwi});
  random.choose_epilogue(conv);
  add_groups_and_quantization(conv, random);
  if (random.one_in(4)) conv.x_strides = random_view(conv.x, conv.layout, target, random);
  if (random.one_in(4)) {
    const Nchw y{conv.x.n, conv.k, (conv.x.h + pads.h - reach.h) / conv.stride.h + 1,
                 (conv.x.w + pads.w - reach.w) / conv.stride.w + 1};
    conv.y_strides = random_view(y, conv.layout, target, random);
  }
  return conv;
}

}  // namespace shapejit::test
