// Vectors that hold two steps of a reduction, in their even and odd lanes.
#pragma once

#include <vector>

#include "jit/x86/assembler.hpp"

namespace shapejit::x86 {

/// first[0], second[0], first[1], second[1] and so on. Needs one spare register.
Vector interleave_low_halves(Assembler& a, Vector first, Vector second);

/// Two neighbouring values, repeated.
Vector broadcast_pair(Assembler& a, const Pointer& from);

/// Adds the even and odd lanes of the accumulators from `first` on, indexed [vector][row], and
/// joins each two halves into one vector.
void unfold(Assembler& a, std::vector<std::vector<Vector>>& sums, int first);

}  // namespace shapejit::x86
