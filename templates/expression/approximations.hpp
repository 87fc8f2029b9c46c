// The elementary functions, made of primitives. docs/expressions.md gives their measured errors.
#pragma once

#include "templates/expression/program.hpp"

namespace shapejit::expression {

/// Quick, but 0 or infinite within a factor of 1.5 of the ends of the type's normal range.
Value exp2(Value x);
/// The same, for an x that is not above 0.
Value exp2_below_0(Value x);
Value exp(Value x);
/// exp(x) - 1, for x up to 40.
Value expm1(Value x);
Value log(Value x);
/// log(1 + x), for x from 0 to 1.
Value log1p(Value x);
Value tanh(Value x);
Value erf(Value x);
Value gelu(Value x);
/// These two are NaN where neighbouring values of x are half a radian apart or more.
Value sin(Value x);
Value cos(Value x);

}  // namespace shapejit::expression
