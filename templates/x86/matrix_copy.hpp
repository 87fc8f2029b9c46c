// Copies a matrix of floats from one view to another: how the micro-kernel's operands are packed.
// It stores whole vectors, with zeros after the last column.
#pragma once

#include "jit/x86/assembler.hpp"
#include "templates/x86/matrix_view.hpp"

namespace shapejit::x86 {

using CopyFunction = void(const void* from, void* to);

struct MatrixCopy {
  int64_t rows, columns;
  MatrixView from, to;
  /// The columns are cut into panels of this width, `panel_bytes` apart in the copy.
  int64_t panel;
  int64_t panel_bytes;
};

/// Emits a CopyFunction, and returns its offset.
std::size_t emit_copy(Assembler& a, const MatrixCopy& copy);

}  // namespace shapejit::x86
