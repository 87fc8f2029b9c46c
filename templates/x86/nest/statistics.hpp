// Steps that sums and maxima of vectors share.
#pragma once

#include <cmath>

#include "templates/x86/evaluate.hpp"

namespace shapejit::x86 {

enum class Combine : std::uint8_t {
  add,
  max,  ///< It keeps a NaN.
  /// Quicker, for where a NaN shows in some other way.
  max_of_numbers,
};

Vector identity_of(Assembler& a, Combine how);
/// May overwrite `term`. Needs one spare register.
void combine(Assembler& a, Combine how, const Vector& total, const Vector& term);
/// Leaves the result in every lane. Needs two spare registers.
void combine_lanes(Assembler& a, Combine how, const Vector& value);
/// Gives the lanes from `count` on the identity.
void blank_lanes(Assembler& a, Combine how, const Vector& value, int count);

/// Replaces each with its exponential. None may be above 0. Needs three spare registers.
void exponentiate(Assembler& a, std::span<Vector> values);

}  // namespace shapejit::x86
