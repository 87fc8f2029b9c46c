#include <algorithm>

#include "src/checking/sweep/problems/choices.hpp"

namespace shapejit::sweep {
namespace {

void add_groups_and_quantization(Conv2d& conv, Random& random) {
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
    make_quantized(conv, random);
  }
}

void make_winograd(Conv2d& conv, Random& random) {
  conv.algo = random.pick({ConvAlgo::winograd2, ConvAlgo::winograd4, ConvAlgo::winograd6});
  conv.kernel = 3;
  conv.stride = conv.dilation = 1;
}

/// Deep channels or a wide window, for few outputs. An 8-bit sum stays within its limit.
void lengthen_sums(Conv2d& conv, Random& random) {
  conv.groups = std::min<int64_t>(conv.groups, 4);
  conv.k = conv.groups * random.pick({1, 2, 8, 20});
  conv.dilation = 1;
  if (conv.algo == ConvAlgo::automatic && random.one_in(2)) {
    conv.kernel = random.pick<Size2d>({random.between(12, 31), {1, random.between(130, 900)}});
    conv.x.c = conv.k;
  } else {
    conv.x.c = conv.groups * random.between(300, 60'000 / (conv.kernel.h * conv.kernel.w + 10));
  }
  conv.x.h = conv.kernel.h + random.between(0, 3);
  conv.x.w = conv.kernel.w + random.between(0, 8);
}

}  // namespace

Conv2d for_target(Conv2d conv, const Target& target, Random& random) {
  if (target.is_cuda()) {
    conv.layout =
        random.one_in(3) ? random.pick({Layout::nchw, Layout::nchw, Layout::nchw8}) : Layout::nhwc;
    choose_gpu_floats(conv, random);
  } else {
    conv.layout = random.pick({Layout::nchw, Layout::nhwc, Layout::nchw8});
  }
  return conv;
}

Problem random_conv2d(const Target& target, Random& random) {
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
  if (random.one_in(12)) conv.algo = ConvAlgo::direct;
  const bool is_winograd = !target.is_cuda() && random.one_in(10);
  if (is_winograd) make_winograd(conv, random);
  conv.pad = random.pick<Padding>(
      {0,
       1,
       {random.between(0, 4), random.between(0, 9), random.between(0, 9), random.between(0, 4)}});
  const auto reach = [&] {
    return Size2d((conv.kernel.h - 1) * conv.dilation.h + 1,
                  (conv.kernel.w - 1) * conv.dilation.w + 1);
  };
  const Size2d pads(conv.pad.top + conv.pad.bottom, conv.pad.left + conv.pad.right);
  conv.x = {random.pick<int64_t>({1, 1, 2, 3}), channels(),
            std::max<int64_t>(reach().h - pads.h, 1) + random.between(0, 16),
            std::max<int64_t>(reach().w - pads.w, 1) + random.between(0, 32)};
  conv.flip = random.one_in(4);
  conv.w_layout = random.pick({WeightLayout::oihw, WeightLayout::ohwi});
  choose_epilogue(conv, random);
  if (!is_winograd) add_groups_and_quantization(conv, random);
  if (random.one_in(kOneLongSumIn)) lengthen_sums(conv, random);
  if (!target.is_cuda()) choose_cpu_options(conv, random);
  if (random.one_in(200)) conv.x.n = 0;
  if (random.one_in(4)) conv.x_strides = random_view(conv.x, conv.layout, target, random);
  if (conv.x_strides && random.one_in(8)) (*conv.x_strides).*random.pick({&Nchw::n, &Nchw::h}) = 0;
  if (random.one_in(4)) {
    const Nchw y{conv.x.n, conv.k, (conv.x.h + pads.h - reach().h) / conv.stride.h + 1,
                 (conv.x.w + pads.w - reach().w) / conv.stride.w + 1};
    conv.y_strides = random_view(y, conv.layout, target, random);
  }
  return sometimes_with_expression(conv, target, random);
}

template <>
Drawer drawer_of<Conv2d>() {
  return {random_conv2d, 120, 8};
}

}  // namespace shapejit::sweep
