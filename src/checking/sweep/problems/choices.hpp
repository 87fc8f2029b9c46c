// The random choices that several operations share.
#pragma once

#include "src/checking/sweep/problems.hpp"

namespace shapejit::sweep {

constexpr int kOneLongSumIn = 24;

template <class Op>
void choose_gpu_floats(Op& op, Random& random) {
  op.dtype = random.one_in(5) ? DType::f32 : random_type(random, &Type::is_f32_or_half);
  if (op.dtype == DType::f32 && random.one_in(3)) op.math = Math::tf32;
  if (random.one_in(8)) op.out_dtype = random_type(random, &Type::is_f32_or_half);
  if (random.one_in(8)) op.align = random.pick({size_of(op.dtype), 4, 8});
}

/// What the CPU allows of the fields that steer a GPU.
template <class Op>
void choose_cpu_options(Op& op, Random& random) {
  if (random.one_in(10)) op.align = random.pick({8, 32, 64});
  if (op.dtype == DType::f32 && random.one_in(20)) op.math = Math::tf32;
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

}  // namespace shapejit::sweep
