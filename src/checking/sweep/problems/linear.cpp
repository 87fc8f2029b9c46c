#include "src/checking/sweep/problems/choices.hpp"
#include "src/checking/sweep/problems/tensors.hpp"

namespace shapejit::sweep {
namespace {

void choose_format(Linear& op, const Target& target, Random& random) {
  op.dtype = target.is_cuda() ? random.pick({DType::f16, DType::bf16})
                              : random.pick({DType::f32, DType::f32, DType::f16, DType::bf16});
  const bool has_fp8 = target.is_cuda() && target.architecture().name() != "cuda:sm_80";
  if (random.one_in(2)) {
    op.bits = random.pick({4, 4, 8});
    op.group = random.pick({0, 32, 64, 128});
    op.zeros = random.one_in(2);
  } else if (has_fp8 && !random.one_in(3)) {
    op.dtype = DType::e4m3;
    op.group = random.pick({0, 128});
    if (op.group != 0 && op.gate != Activation::none) op.n = (op.n + 127) / 128 * 128;
  } else if (!target.is_cuda()) {
    op.w_dtype = random_type(random, &Type::is_f32_or_half);
    op.prepack = random.one_in(2);
  }
  if (op.dtype == DType::e4m3 || random.one_in(6))
    op.out_dtype = random_type(random, &Type::is_f32_or_half);
}

void choose_strides(Linear& op, int64_t grain, const Target& target, Random& random) {
  if (random.one_in(4)) op.ldx = op.k + grain * random.between(0, 3);
  if (random.one_in(4)) op.ldy = op.n + grain * random.between(0, 3);
  const std::vector<OperandInfo> table = Problem(op).operands();
  if (random.one_in(3)) {
    const std::vector<int64_t>& shape = table[1].shape;
    const int64_t row = op.k + grain * random.between(0, 3);
    op.w_strides = {row, 1};
    if (op.experts > 0) op.w_strides.insert(op.w_strides.begin(), (shape[1] + 1) * row);
    if (op.bits != 0 || !target.is_cuda()) op.w_strides = random_tensor_view(shape, true, random);
  }
  if (op.dtype == DType::e4m3 && random.one_in(2)) {
    op.x_scales_strides = random_tensor_view(table[2].shape, true, random);
    op.w_scales_strides = random_tensor_view(table[3].shape, true, random);
  }
}

Problem random_linear(const Target& target, Random& random) {
  // TMA needs rows that are aligned to 16 bytes, and its longest copies whole lines.
  const int64_t grain = random.pick({1, 2, 16, 16, 128, 128});
  const auto between = [&](int64_t least, int64_t most, int64_t multiple) {
    return (random.between(least, most) + multiple - 1) / multiple * multiple;
  };
  Linear op{.m = random.between(1, random.pick({1, 8, 40, 300})),
            .n = between(1, random.pick({40, 300, 600}), std::min<int64_t>(grain, 16)),
            .k = between(1, random.pick({100, 600, 2500}), grain)};
  if (random.one_in(kOneLongSumIn)) {
    op.m = std::min<int64_t>(op.m, 24);
    op.n = std::min<int64_t>(op.n, 48);
    op.k = between(4000, 40'000, grain);
  } else if (random.one_in(3)) {
    op.experts = random.between(1, op.n * op.k < 30'000 ? random.pick({8, 70}) : 4);
  }
  if (random.one_in(3)) op.gate = random_value<Activation>(random);
  choose_format(op, target, random);
  choose_strides(op, grain, target, random);
  if (random.one_in(10)) op.align = std::max(size_of(op.dtype), random.pick({1, 4, 8}));
  if (random.one_in(100)) op.*random.pick({&Linear::m, &Linear::n}) = 0;
  return sometimes_with_expression(op, target, random);
}

}  // namespace

template <>
Drawer drawer_of<Linear>() {
  return {random_linear, 30, 6};
}

}  // namespace shapejit::sweep
