#include "src/checking/sweep/problems.hpp"

#include <algorithm>

namespace shapejit::sweep {
namespace {

constexpr int kOneLongSumIn = 24;

template <class Op>
void choose_gpu_floats(Op& op, Random& random) {
  op.dtype = random.pick({DType::f16, DType::f16, DType::bf16, DType::f32, DType::f32});
  if (op.dtype == DType::f32 && random.one_in(3)) op.math = Math::tf32;
  if (random.one_in(8)) op.out_dtype = random.pick({DType::f16, DType::bf16, DType::f32});
  if (random.one_in(8)) op.align = random.pick({size_of(op.dtype), 4, 8});
}

/// What the CPU allows of the fields that steer a GPU.
template <class Op>
void choose_cpu_options(Op& op, Random& random) {
  if (random.one_in(10)) op.align = random.pick({8, 32, 64});
  if (op.dtype == DType::f32 && random.one_in(20)) op.math = Math::tf32;
}

/// A view with gaps, whose axes may run backwards.
Nchw random_view(const Nchw& extents, Layout layout, const Target& target, Random& random) {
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
  const auto layout = [&] { return static_cast<Layout>(random.between(0, 3)); };
  return {.shape = {random.between(1, 3), random.between(1, 70), random.between(1, 20),
                    random.between(1, 40)},
          .from = layout(),
          .to = layout(),
          .dtype = random_type(random)};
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

Conv2d random_conv2d(const Target& target, Random& random) {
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
  return conv;
}

Gemm random_gemm(const Target& target, Random& random) {
  // A GPU's fastest templates need rows that are aligned to 16 bytes.
  const int64_t grain = target.is_cuda() ? random.pick({1, 2, 8, 16, 16}) : 1;
  const auto between = [&](int64_t least, int64_t most) {
    return (random.between(least, most) + grain - 1) / grain * grain;
  };
  const auto extent = [&] {
    return random.one_in(target.is_cuda() ? 2 : 6) ? between(34, 300) : between(1, 33);
  };
  Gemm gemm{
      .m = extent(), .n = extent(), .k = extent(), .ta = random.one_in(2), .tb = random.one_in(2)};
  if (random.one_in(target.is_cuda() ? 4 : 20)) gemm.k = between(500, 1700);
  if (random.one_in(30)) gemm.m = between(500, 1200);
  if (target.is_cuda() && random.one_in(3)) {
    gemm.m = random.between(1, random.pick({16, 200}));
    gemm.ta = false;
  }
  if (target.is_cuda() && gemm.tb && random.one_in(3)) gemm.n = random.between(1, 300);
  if (random.one_in(kOneLongSumIn)) {
    gemm.m = std::min<int64_t>(gemm.m, 24);
    gemm.n = std::min<int64_t>(gemm.n, 48);
    gemm.k = between(2000, random.pick({8000, 40'000}));
  }
  if (random.one_in(3)) gemm.lda = (gemm.ta ? gemm.m : gemm.k) + between(0, 9);
  if (random.one_in(3)) gemm.ldb = (gemm.tb ? gemm.k : gemm.n) + between(0, 9);
  if (random.one_in(3)) gemm.ldc = gemm.n + between(0, 9);
  gemm.alpha = random.pick({1.0, 1.0, -0.75});
  gemm.beta = random.pick({0.0, 0.0, 1.0, 0.5});
  gemm.batch = random.pick({1, 1, 3});
  if (random.one_in(3)) gemm.stride_a = 0;
  if (random.one_in(3)) gemm.stride_b = random.one_in(4) ? -between(1, 99) : 0;
  if (random.one_in(3)) gemm.stride_c = gemm.m * (gemm.n + 16);
  gemm.prepack = random.pick({Prepack::none, Prepack::none, Prepack::a, Prepack::b, Prepack::ab});
  choose_epilogue(gemm, random);
  if (random.one_in(3)) {
    gemm.alpha = 1;
    gemm.beta = 0;
    make_quantized(gemm, random);
  } else if (target.is_cuda()) {
    choose_gpu_floats(gemm, random);
  } else {
    gemm.dtype = random.pick({DType::f32, DType::f64});
    choose_cpu_options(gemm, random);
  }
  if (random.one_in(100)) gemm.*random.pick({&Gemm::m, &Gemm::n, &Gemm::k, &Gemm::batch}) = 0;
  return gemm;
}

Problem random_local2d(const Target& target, Random& random) {
  if (random.one_in(4)) return random_local_layer<Local2dBackwardData>(target, random);
  if (random.one_in(3)) return random_local_layer<Local2dBackwardWeights>(target, random);
  auto op = random_local_layer<Local2d>(target, random);
  choose_epilogue(op, random);
  if (target.is_cuda()) choose_gpu_floats(op, random);
  if (!target.is_cuda()) choose_cpu_options(op, random);
  return op;
}

DType random_type(Random& random) {
  return random.pick({DType::s8, DType::bf16, DType::f32, DType::f32, DType::f64, DType::c128});
}

Transpose random_transpose(Random& random) {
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

Problem random_problem(const Target& target, Random& random) {
  if (random.one_in(target.is_cuda() ? 3 : 16))
    return random.one_in(2) ? random_local2d(target, random) : Problem(random_transpose(random));
  return random.one_in(2) ? Problem(random_conv2d(target, random)) : random_gemm(target, random);
}

}  // namespace shapejit::sweep
