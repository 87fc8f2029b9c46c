#pragma once

#include <vector>

#include "jit/x86/assembler.hpp"
#include "shapejit/operations.hpp"
#include "templates/x86/matrix_view.hpp"

namespace shapejit::x86 {

/// out = act(alpha sums + beta out + bias + residual). With beta = 0, out is never read.
struct Epilogue {
  float alpha = 1;
  float beta = 0;
  bool bias = false;
  bool residual = false;
  Activation act = Activation::none;
};

/// The operands of an epilogue, at the first row and column to be stored.
struct Destination {
  Pointer out, bias, residual;
  MatrixView view;

  Destination at(int64_t bytes, int64_t column) const {
    return {out + bytes, bias + column * kFloatBytes, residual + bytes, view};
  }
};

/// Finishes and stores one vector of `columns` sums for each of some neighbouring rows. Needs four
/// spare registers.
void apply_epilogue(Assembler& a, const Epilogue& epilogue, std::vector<Vector> sums,
                    const Destination& to, int columns);

}  // namespace shapejit::x86
