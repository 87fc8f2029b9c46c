// Moves f32 lanes from and to elements of f32, halves or bytes, at any stride.
#pragma once

#include "shapejit/operations.hpp"
#include "templates/x86/vector_memory.hpp"

namespace shapejit::x86 {

struct Elements {
  Pointer first;
  int64_t stride;
  int count;
  DType dtype;
};

/// Each needs two spare registers.
Vector load_as_floats(Assembler& a, const Elements& from);
/// It rounds to nearest even, and saturates an integer.
void store_floats_as(Assembler& a, Vector value, const Elements& to);

using WidenRowFunction = void(const void* from, float* to);

/// Emits a WidenRowFunction for so many elements, and returns its offset. It writes whole vectors.
std::size_t emit_widen_row(Assembler& a, int64_t count, int64_t stride, DType dtype);

}  // namespace shapejit::x86
