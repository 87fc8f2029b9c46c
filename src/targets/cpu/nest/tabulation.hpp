// A function of one small operand, such as the sigmoid in `acc * sigmoid(gate)`, has far fewer
// values than y. A thread computes them into its scratch memory, and reads that as the operand.
#pragma once

#include "src/targets/cpu/nest/blocks.hpp"
#include "templates/x86/matrix_view.hpp"

namespace shapejit::cpu {

struct Tabulation {
  /// Takes each such function out of the formula, and makes its operand's view one of f32.
  static std::vector<Tabulation> take_from(expression::Program& formula, Nest& nest);

  int64_t bytes() const { return round_up(elements * x86::kFloatBytes, x86::kCacheLine); }
  /// Emits a NestFunction from the operand to its values, and returns its offset.
  std::size_t emit(x86::Assembler& a) const;

  int view;
  DType dtype;
  int64_t elements;
  expression::Program function;
};

}  // namespace shapejit::cpu
