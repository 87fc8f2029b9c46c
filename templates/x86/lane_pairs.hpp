// Vectors that hold two steps of a reduction, in their even and odd lanes.
#pragma once

#include <span>

#include "jit/x86/assembler.hpp"

namespace shapejit::x86 {

/// first[0], second[0], first[1], second[1] and so on. Needs one spare register.
Vector interleave_low_halves(Assembler& a, Vector first, Vector second);

/// Two neighbouring values, repeated.
Vector broadcast_pair(Assembler& a, const Pointer& from);

/// Lane i of each vector's low half becomes the sum of its lanes 2i and 2i + 1.
void add_neighbouring_lanes(Assembler& a, std::span<const Vector> vectors);

}  // namespace shapejit::x86
