#pragma once

#include "jit/x86/assembler.hpp"
#include "shapejit/operations.hpp"

namespace shapejit::x86 {

/// value = act(value), keeping a NaN. Needs three spare registers.
void activate(Assembler& a, const Vector& value, Activation act);

}  // namespace shapejit::x86
