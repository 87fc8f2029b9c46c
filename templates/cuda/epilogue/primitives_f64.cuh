// The primitives of templates/expression/program.hpp on doubles, for programs in x86's dialect.
#pragma once

#include "templates/cuda/common/ptx.cuh"

namespace primitive {

// clang-format off
DEVICE u64 bits(double x) { return __double_as_longlong(x); }
DEVICE double constant(u64 word) { return __longlong_as_double(word); }
DEVICE double mask(bool holds) { return constant(holds ? ~0ULL : 0); }

DEVICE double add(double x, double y) { return __dadd_rn(x, y); }
DEVICE double subtract(double x, double y) { return __dsub_rn(x, y); }
DEVICE double multiply(double x, double y) { return __dmul_rn(x, y); }
DEVICE double divide(double x, double y) { return x / y; }
DEVICE double multiply_add(double x, double y, double z) { return fma(x, y, z); }
DEVICE double square_root(double x) { return sqrt(x); }
DEVICE double min(double x, double y) { return x < y ? x : y; }
DEVICE double max(double x, double y) { return x > y ? x : y; }
DEVICE double less(double x, double y) { return mask(x < y); }
DEVICE double less_equal(double x, double y) { return mask(x <= y); }
DEVICE double equal(double x, double y) { return mask(x == y); }
DEVICE double not_equal(double x, double y) { return mask(x != y); }
DEVICE double select(double chooser, double x, double y) { return bits(chooser) != 0 ? x : y; }
DEVICE double bit_and(double x, double y) { return constant(bits(x) & bits(y)); }
DEVICE double bit_or(double x, double y) { return constant(bits(x) | bits(y)); }
DEVICE double bit_xor(double x, double y) { return constant(bits(x) ^ bits(y)); }
DEVICE double shift_left(double x, int count) { return constant(bits(x) << count); }
DEVICE double shift_right(double x, int count) { return constant(bits(x) >> count); }
// clang-format on

}  // namespace primitive
