// The table of a problem's operands, which the checks of a call, C, Python and verification read.
#pragma once

#include <vector>

#include "shapejit/problem.hpp"
#include "src/core/formula.hpp"

namespace shapejit {

using Role = OperandInfo::Role;
using OperandTable = std::vector<OperandInfo>;

OperandInfo input(std::string_view name, DType dtype, const std::vector<Axis>& axes,
                  bool is_packed = false);
OperandInfo output(std::string_view name, DType dtype, const std::vector<Axis>& axes,
                   bool is_read = false);

/// NxCxHxW, and a fifth for a blocked layout.
std::vector<Axis> axes_of(const Images& images);

bool is_empty(const OperandInfo& operand);

/// Which of its usual operands an epilogue has.
struct EpilogueFields {
  DType dtype;
  bool bias, residual;
};

/// Each appends to a table that has the epilogue's output.
void add_usual_operands(const EpilogueFields& fields, const EpilogueOutput& result,
                        OperandTable& table);
void add_formula_operands(const Formula& formula, const EpilogueOutput& result,
                          OperandTable& table);

}  // namespace shapejit
