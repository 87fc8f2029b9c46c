// Attention on the CPU is made of the micro-kernel and of small nests, on tiles in scratch memory.
#pragma once

#include "src/operations/attention/geometry.hpp"
#include "src/targets/cpu/model.hpp"
#include "src/targets/cpu/nest/blocks.hpp"

namespace shapejit::attention {

void add_panel_plans(const Geometry& geometry, x86::Isa isa, Plans& plans);
void add_dots_plans(const Geometry& geometry, x86::Isa isa, Plans& plans);

/// The views of a step, which has at most one operand.
struct Step {
  const void *x, *y, *side = nullptr, *operand = nullptr;
};

inline void run_step(const x86::CodeBlock& code, std::size_t function, const Step& step) {
  code.function_at<x86::NestFunction>(function)(reinterpret_cast<const std::byte* const*>(&step));
}

inline Loop loop_of(int64_t extent, int64_t x, int64_t y, int64_t operand = 0) {
  return {extent, {x, y, 0, operand}};
}

/// A map with lanes along its last loop. `expression` calls x acc, and may have one operand.
std::size_t emit_step(x86::Assembler& a, std::vector<Loop> loops, std::string_view expression,
                      DType x_type = DType::f32);

/// Its x is the mask, and its operand and y are the scores.
inline std::size_t emit_masking(x86::Assembler& a, const Geometry& geometry,
                                std::vector<Loop> loops) {
  return emit_step(a, std::move(loops),
                   geometry.op.mask == Mask::additive ? "acc + score" : "where(acc, score, -inf)",
                   geometry.mask_type());
}

inline const float* floats_of(const std::byte* operand) {
  return reinterpret_cast<const float*>(operand);
}

/// Turns each total of weights into the factor of its outputs. A row with no key gives zeros.
inline void invert_totals(std::span<float> totals) {
  for (float& total : totals) total = total == 0 ? 0 : 1 / total;
}

}  // namespace shapejit::attention
