#include "src/core/operands.hpp"

#include <algorithm>

namespace shapejit {
namespace {

OperandInfo row(std::string_view name, Role role, DType dtype, const std::vector<Axis>& axes) {
  OperandInfo operand{std::string(name), role, dtype, std::vector<int64_t>(axes.size()),
                      std::vector<int64_t>(axes.size())};
  std::ranges::transform(axes, operand.shape.begin(), &Axis::extent);
  std::ranges::transform(axes, operand.strides.begin(), &Axis::stride);
  operand.is_optional = is_empty(operand);
  return operand;
}

void add_like_output(std::string_view name, Role role, DType dtype, OperandTable& table) {
  const OperandInfo& out = *std::ranges::find(table, Role::output, &OperandInfo::role);
  table.push_back({std::string(name), role, dtype, out.shape, out.strides});
}

}  // namespace

OperandInfo input(std::string_view name, DType dtype, const std::vector<Axis>& axes,
                  bool is_packed) {
  OperandInfo operand = row(name, Role::input, dtype, axes);
  operand.is_packed = is_packed;
  return operand;
}

OperandInfo output(std::string_view name, DType dtype, const std::vector<Axis>& axes,
                   bool is_read) {
  OperandInfo operand = row(name, Role::output, dtype, axes);
  operand.is_read = is_read;
  return operand;
}

std::vector<Axis> axes_of(const Images& images) {
  std::vector<Axis> axes = images.axes();
  if (images.block == 1) axes.pop_back();
  return axes;
}

bool is_empty(const OperandInfo& operand) {
  return std::ranges::count(operand.shape, 0) > 0;
}

void add_usual_operands(const EpilogueFields& fields, const EpilogueOutput& result,
                        OperandTable& table) {
  const DType out = table.back().dtype;
  const std::vector<Axis> channels = {{result.axes[result.channel_axis].extent, 1}};
  if (fields.bias) table.push_back(row("bias", Role::bias, type_of(fields.dtype).bias(), channels));
  if (fields.residual) add_like_output("residual", Role::residual, out, table);
  if (is_quantized(fields.dtype)) {
    table.push_back(row("w_scale", Role::w_scale, DType::f32, channels));
    table.back().is_optional = out == DType::s32;
  }
}

void add_formula_operands(const Formula& formula, const EpilogueOutput& result,
                          OperandTable& table) {
  for (const Broadcast& operand : formula.operands) {
    if (operand.is_like_output) {
      add_like_output(operand.name, Role::expression, operand.dtype, table);
    } else {
      table.push_back(row(operand.name, Role::expression, operand.dtype,
                          with_strides(result.axes, operand.by_axis)));
    }
  }
}

}  // namespace shapejit
