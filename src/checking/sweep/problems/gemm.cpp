#include <algorithm>

#include "src/checking/sweep/problems/choices.hpp"

namespace shapejit::sweep {
namespace {

void choose_types(Gemm& gemm, const Target& target, Random& random) {
  if (random.one_in(3)) {
    gemm.alpha = 1;
    gemm.beta = 0;
    make_quantized(gemm, random);
  } else if (target.is_cuda() && random.one_in(6)) {
    gemm.dtype = DType::f64;
    gemm.prepack = Prepack::none;
  } else if (target.is_cuda()) {
    choose_gpu_floats(gemm, random);
  } else if (random.one_in(8)) {
    gemm.dtype = random_type(random, &Type::is_f32_or_half);
    gemm.out_dtype = random_type(random, &Type::is_f32_or_half);
    gemm.prepack = random.pick({Prepack::none, Prepack::b});
  } else {
    gemm.dtype = random.pick({DType::f32, DType::f64});
    choose_cpu_options(gemm, random);
  }
}

}  // namespace

Problem random_gemm(const Target& target, Random& random) {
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
  choose_types(gemm, target, random);
  if (random.one_in(100)) gemm.*random.pick({&Gemm::m, &Gemm::n, &Gemm::k, &Gemm::batch}) = 0;
  return sometimes_with_expression(gemm, target, random);
}

template <>
Drawer drawer_of<Gemm>() {
  return {random_gemm, 120, 8};
}

}  // namespace shapejit::sweep
