// Takes a block of sums from scratch memory through an expression, and on to the output.
//
// Vectors run along whichever axis of the output is contiguous. An operand is any view of the same
// rows and columns, whose strides may be 0.
#pragma once

#include "templates/layouts.hpp"
#include "templates/x86/epilogue.hpp"

namespace shapejit::x86 {

struct Finish {
  struct Operand {
    MatrixView view;
    DType dtype;  ///< Bytes, halves, or floats as wide as a lane.
  };

  int64_t rows, columns;
  MatrixView sums, out;
  std::vector<Operand> operands;
  const expression::Program* formula;
  /// Its alpha, beta and bias come before the formula, and the rest after. Integers have no bias
  /// here.
  Epilogue epilogue;
  MatrixView bias{};
};

/// Each is at the block's first row and column.
struct FinishPointers {
  const void *sums, *out, *residual;
  const void* bias_or_requantization;
  const void* operands[layout::kMostFormulaOperands];
};

using FinishFunction = void(const FinishPointers* pointers);

/// Emits a FinishFunction, and returns its offset.
std::size_t emit_finish(Assembler& a, Finish finish);

}  // namespace shapejit::x86
