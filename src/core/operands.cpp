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

std::vector<Axis> dense_axes(const std::vector<int64_t>& extents) {
  std::vector<Axis> axes(extents.size());
  int64_t stride = 1;
  for (std::size_t i = extents.size(); i-- > 0; stride *= extents[i])
    axes[i] = {extents[i], stride};
  return axes;
}

std::vector<Axis> axes_of(const Images& images) {
  std::vector<Axis> axes = images.axes();
  if (images.block == 1) axes.pop_back();
  return axes;
}

bool is_empty(const OperandInfo& operand) {
  return std::ranges::count(operand.shape, 0) > 0;
}

void add_epilogue_operands(const EpilogueFields& fields, const EpilogueOutput& result,
                           const Formula* formula, OperandTable& table) {
  const std::size_t out = table.size() - 1;
  const auto add_like_output = [&](std::string_view name, Role role, DType dtype) {
    table.push_back({std::string(name), role, dtype, table[out].shape, table[out].strides});
  };
  const std::vector<Axis> channels = {{result.images.extents.c, 1}};
  if (fields.bias) table.push_back(row("bias", Role::bias, type_of(fields.dtype).bias(), channels));
  if (fields.residual) add_like_output("residual", Role::residual, table[out].dtype);
  if (is_quantized(fields.dtype)) {
    table.push_back(row("w_scale", Role::w_scale, DType::f32, channels));
    table.back().is_optional = table[out].dtype == DType::s32;
  }
  if (formula == nullptr) return;
  for (const Broadcast& operand : formula->operands) {
    if (operand.is_like_output) {
      add_like_output(operand.name, Role::expression, operand.dtype);
      continue;
    }
    std::vector<Axis> axes;
    for (const auto axis : result.axes)
      axes.push_back({result.images.extents.*axis, operand.strides.*axis});
    table.push_back(row(operand.name, Role::expression, operand.dtype, axes));
  }
}

}  // namespace shapejit
