// Small random problems that a target has kernels for. Between them they use every field.
#pragma once

#include <algorithm>

#include "shapejit/problem.hpp"
#include "shapejit/target.hpp"
#include "src/checking/sweep/random.hpp"

namespace shapejit::sweep {

Conv2d random_conv2d(const Target& target, Random& random);
Gemm random_gemm(const Target& target, Random& random);
/// A layer, or one of its gradients.
Problem random_local2d(const Target& target, Random& random);
Transpose random_transpose(Random& random);

/// Of any operation. Those that the target can build without a compiler are the most likely.
Problem random_problem(const Target& target, Random& random);

template <class Op>
void choose_epilogue(Op& op, Random& random) {
  op.bias = random.one_in(2);
  op.residual = random.one_in(3);
  op.act = random.one_in(3) ? Activation::none : static_cast<Activation>(random.between(1, 6));
}

template <class Op>
void make_quantized(Op& op, Random& random) {
  op.math = Math::strict;
  op.dtype = random.pick({DType::s8, DType::u8});
  op.out_dtype = random.pick({DType::s8, DType::u8, DType::s32, DType::f32});
  if (op.out_dtype == DType::s32) op.act = std::min(op.act, Activation::relu);
}

/// Picks a float type and a layout.
Conv2d for_target(Conv2d conv, const Target& target, Random& random);
DType random_type(Random& random);

}  // namespace shapejit::sweep
