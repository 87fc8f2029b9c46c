// The primitives of templates/expression/program.hpp, for the functions that a prelude defines.
// Nothing is left for the compiler to fuse, since a program has done that where it may.
#pragma once

#include "templates/cuda/common/ptx.cuh"

namespace primitive {

// clang-format off
DEVICE u32 bits(float x) { return __float_as_uint(x); }
DEVICE float constant(u32 word) { return __uint_as_float(word); }
DEVICE float mask(bool holds) { return constant(holds ? ~0U : 0); }

DEVICE float add(float x, float y) { return __fadd_rn(x, y); }
DEVICE float subtract(float x, float y) { return __fsub_rn(x, y); }
DEVICE float multiply(float x, float y) { return __fmul_rn(x, y); }
DEVICE float multiply_add(float x, float y, float z) { return fmaf(x, y, z); }
DEVICE float negate(float x) { return -x; }
DEVICE float absolute(float x) { return fabsf(x); }
DEVICE float min(float x, float y) { return at_most(y, x); }
DEVICE float max(float x, float y) { return at_least(y, x); }
DEVICE float less(float x, float y) { return mask(x < y); }
DEVICE float less_equal(float x, float y) { return mask(x <= y); }
DEVICE float equal(float x, float y) { return mask(x == y); }
DEVICE float not_equal(float x, float y) { return mask(x != y); }
DEVICE float select(float chooser, float x, float y) { return bits(chooser) != 0 ? x : y; }
DEVICE float bit_and(float x, float y) { return constant(bits(x) & bits(y)); }
DEVICE float bit_or(float x, float y) { return constant(bits(x) | bits(y)); }
DEVICE float bit_xor(float x, float y) { return constant(bits(x) ^ bits(y)); }
DEVICE float shift_left(float x, int count) { return constant(bits(x) << count); }
DEVICE float shift_right(float x, int count) { return constant(bits(x) >> count); }
// The correctly rounded forms of these branch to a slow path, at each of a thread's outputs.
DEVICE float divide(float x, float y) { return approximate_quotient(x, y); }
DEVICE float square_root(float x) { return approximate_root(x); }
DEVICE float reciprocal(float x) { return approximate_reciprocal(x); }
DEVICE float exp2(float x) { return approximate_exp2(x); }
DEVICE float log2(float x) { return __log2f(x); }
DEVICE float sine(float x) { return __sinf(x); }
DEVICE float cosine(float x) { return __cosf(x); }
// clang-format on

}  // namespace primitive
