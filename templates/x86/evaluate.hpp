// Renders an expression's program as vector instructions.
#pragma once

#include <functional>

#include "jit/x86/assembler.hpp"
#include "templates/expression/functions.hpp"

namespace shapejit::x86 {

inline expression::Dialect dialect_of(const VectorType& vectors) {
  return vectors.lane_bytes == 8 ? expression::Dialect::x86_f64 : expression::Dialect::x86_f32;
}

/// Loads the expression's operand of this number, and may take two more registers meanwhile.
using LoadOperand = std::function<Vector(int number)>;

/// The program's result, with `sum` as its first input. Needs three spare registers, and keeps on
/// the stack what does not fit them.
Vector evaluate(Assembler& a, const expression::Program& program, Vector sum,
                const LoadOperand& load_operand = {});

/// Replaces each of several sums with its result. Their instructions alternate as far as registers
/// allow, since a core overlaps long chains of dependent ones poorly by itself.
void evaluate_each(Assembler& a, const expression::Program& program, std::span<Vector> sums,
                   const std::function<Vector(std::size_t index, int number)>& load_operand = {});

/// `activation` may be null.
inline Vector activate(Assembler& a, const expression::Function* activation, Vector value) {
  if (activation == nullptr) return value;
  return evaluate(a, program_of(*activation, dialect_of(a.vector_type())), std::move(value));
}

}  // namespace shapejit::x86
