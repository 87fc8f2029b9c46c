// Small random problems that a target has kernels for. Between them they use every field.
#pragma once

#include "shapejit/target.hpp"
#include "src/checking/sweep/expressions.hpp"
#include "src/core/types.hpp"
#include "src/core/values.hpp"

namespace shapejit::sweep {

struct Drawer {
  Problem (*draw)(const Target& target, Random& random);
  /// Its chances among all operations. One that needs no compiler on a target has more.
  int cpu_lots, gpu_lots;
};

/// Each operation's file in problems/ specializes it.
template <class Op>
Drawer drawer_of();

/// With one of the extents that it can leave to the call, if it has any.
Problem with_run_time_extent(const Problem& problem, Random& random);

/// Of any operation.
Problem random_problem(const Target& target, Random& random);

Problem random_conv2d(const Target& target, Random& random);
/// Of any rank and pass.
Problem random_conv(const Target& target, Random& random);
Problem random_gemm(const Target& target, Random& random);
/// A layer, or one of its gradients.
Problem random_local2d(const Target& target, Random& random);
Problem random_transpose(const Target& target, Random& random);

DType random_type(Random& random, bool (Type::*suits)() const = nullptr);

template <class Enum>
Enum random_value(Random& random) {
  return static_cast<Enum>(random.between(0, std::ssize(names_of(Enum{})) - 1));
}

template <class Op>
void choose_epilogue(Op& op, Random& random) {
  op.bias = random.one_in(2);
  op.residual = random.one_in(3);
  op.act = random.one_in(4) ? Activation::none : random_value<Activation>(random);
}

template <class Op>
void make_quantized(Op& op, Random& random) {
  op.math = Math::strict;
  op.dtype = random_type(random, &Type::is_quantized);
  op.out_dtype = random.pick({DType::s8, DType::u8, DType::s32, DType::f32});
  if (op.out_dtype == DType::s32 && op.act != Activation::none) op.act = Activation::relu;
}

/// Picks a float type and a layout.
Conv2d for_target(Conv2d conv, const Target& target, Random& random);

}  // namespace shapejit::sweep
