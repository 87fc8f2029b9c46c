#pragma once

#include "shapejit/problem.hpp"
#include "shapejit/target.hpp"
#include "src/checking/sweep/random.hpp"

namespace shapejit::sweep {

/// Any function may be in it, and operands of any shape and type. The problem must take one.
Problem with_random_expression(const Problem& problem, const Target& target, Random& random);

template <class Op>
Problem sometimes_with_expression(const Op& op, const Target& target, Random& random) {
  return op.out_dtype != DType::s32 && random.one_in(3) ? with_random_expression(op, target, random)
                                                        : op;
}

}  // namespace shapejit::sweep
