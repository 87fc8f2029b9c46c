#pragma once

#include <array>
#include <cstddef>

#include "shapejit/kernel.hpp"
#include "src/core/team.hpp"
#include "templates/layouts.hpp"

namespace shapejit {

/// The operands of a call, already checked. Those of one role are in the order of their table, and
/// one that is absent is null.
struct Call {
  static constexpr std::size_t kMostInputs = 5;
  static constexpr std::size_t kMostOutputs = 2;
  /// Where each role starts among `pointers`.
  static constexpr std::size_t kInputs = 0, kOutputs = kInputs + kMostInputs,
                               kBias = kOutputs + kMostOutputs, kResidual = kBias + 1,
                               kWScale = kResidual + 1, kFormulaOperands = kWScale + 1;
  static constexpr std::size_t kMostOperands = kFormulaOperands + layout::kMostFormulaOperands;

  const std::byte* input(std::size_t index) const { return pointers[kInputs + index]; }
  std::byte* output(std::size_t index) const {
    return const_cast<std::byte*>(pointers[kOutputs + index]);
  }
  const std::byte* bias() const { return pointers[kBias]; }
  const std::byte* residual() const { return pointers[kResidual]; }
  const float* w_scale() const { return reinterpret_cast<const float*>(pointers[kWScale]); }
  const std::byte* formula_operand(std::size_t index) const {
    return pointers[kFormulaOperands + index];
  }

  // As a product's kernels name them, whatever the operation does.
  const std::byte* x() const { return input(0); }
  const std::byte* w() const { return input(1); }
  std::byte* y() const { return output(0); }

  std::array<const std::byte*, kMostOperands> pointers{};
  const Quantization* quantization = nullptr;  ///< Its w_scale is not used.
  void* stream = nullptr;
  Team team{};
};

/// An absent operand stays null at any offset.
template <class Element>
const Element* offset_by(const Element* operand, std::int64_t offset) {
  return operand != nullptr ? operand + offset : nullptr;
}

}  // namespace shapejit
