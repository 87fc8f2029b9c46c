// Measures one function of the expressions over the whole range of a type.
#pragma once

#include <string>

#include "shapejit/runtime.hpp"
#include "templates/expression/functions.hpp"

namespace shapejit::sweep {

struct FunctionError {
  /// In units of roundoff: of the exact result's magnitude, or of at least 1 if `is_absolute`.
  double worst = 0;
  bool is_absolute = false;
  std::string fault{};  ///< Empty if every result is within the reference's bound.
};

/// As a problem of this type computes it, before any rounding to halves. The arguments include
/// zeros, subnormals, infinities and NaN.
FunctionError measure(const expression::Function& function, DType dtype, const Runtime& runtime,
                      const Target& target, std::int64_t points);

}  // namespace shapejit::sweep
