#pragma once

#include "tests/sweep.hpp"

namespace shapejit::test {

/// Picks a type and layout that the target has kernels for.
inline Conv2d for_target(Conv2d conv, const Target& target, Random& random) {
  if (target.is_cuda()) {
    conv.layout = Layout::nhwc;
    conv.dtype = random.one_in(4) ? DType::bf16 : DType::f16;
  } else {
    conv.layout = random.pick({Layout::nchw, Layout::nhwc, Layout::nchw8});
  }
  return conv;
}

/// A view with gaps, whose axes may run backwards. A GPU's channels stay contiguous.
inline Nchw random_view(const Nchw& extents, Layout layout, const Target& target, Random& random) {
  const int64_t gap = target.is_cuda() ? random.pick<int64_t>({1, 2, 8}) : 1;
  const int64_t block = layout == Layout::nchw8 ? 8 : layout == Layout::nchw4 ? 4 : 1;
  int64_t span = !target.is_cuda() && random.one_in(4) ? 2 * block : block;
  const auto next = [&](int64_t extent, bool may_flip) {
    const int64_t stride = span;
    span = span * extent + gap * random.between(0, 2);
    return may_flip && random.one_in(6) ? -stride : stride;
  };
  Nchw strides;
  if (layout == Layout::nhwc) strides.c = next(extents.c, !target.is_cuda());
  strides.w = next(extents.w, true);
  strides.h = next(extents.h, true);
  if (layout != Layout::nhwc) strides.c = next((extents.c + block - 1) / block, true);
  strides.n = next(extents.n, true);
  return strides;
}

/// What only the CPU has: groups, per-sample filters and 8-bit types.
inline void add_cpu_features(Conv2d& conv, Random& random) {
  if (random.one_in(3)) {
    conv.groups = random.between(2, random.pick({5, 40}));
    const int64_t inputs = random.pick<int64_t>(
        {1, 1, 1, 2, 3, 4, 8, conv.groups > 5 ? 5 : 16, conv.groups > 5 ? 6 : 20});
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
  if (!target.is_cuda()) add_cpu_features(conv, random);
  if (target.is_cuda() && random.one_in(6)) conv.align = random.pick({2, 4, 8});
  if (random.one_in(4)) conv.x_strides = random_view(conv.x, conv.layout, target, random);
  if (random.one_in(4)) {
    const Nchw y{conv.x.n, conv.k, (conv.x.h + pads.h - reach.h) / conv.stride.h + 1,
                 (conv.x.w + pads.w - reach.w) / conv.stride.w + 1};
    conv.y_strides = random_view(y, conv.layout, target, random);
  }
  return conv;
}

}  // namespace shapejit::test
