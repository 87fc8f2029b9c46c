// Interprets a formula, so that one generic kernel serves every expression. The prelude of such a
// kernel defines apply_function().
#pragma once

#include "templates/cuda/epilogue/formula_operands.cuh"

DEVICE float load_as_float(const void* elements, long long offset, int format) {
  const int size = size_of(format);
  const u32 bits = size == 1   ? static_cast<const u8*>(elements)[offset]
                   : size == 2 ? static_cast<const u16*>(elements)[offset]
                               : static_cast<const u32*>(elements)[offset];
  if (format == kF16) return value_of<kF16>(bits);
  if (format == kBf16) return value_of<kBf16>(bits);
  if (format == kS8) return value_of<kS8>(bits);
  return format == kU8 ? value_of<kU8>(bits) : value_of<kF32>(bits);
}

template <class Script>
__device__ __noinline__ float run_script(const Script& script, const void* const* operands,
                                         float sum, Index n, u32 c, Index h, Index w) {
  float values[Script::kFirstNumber];
  values[0] = sum;
#pragma unroll 1
  for (int i = 0; i < script.operand_count; ++i) {
    const auto& one = script.operands[i];
    values[1 + i] = load_as_float(operands[i],
                                  n * one.stride_n + c / one.block * one.stride_c + c % one.block +
                                      h * one.stride_h + w * one.stride_w,
                                  one.format);
  }
  const auto value = [&](int index) {
    return index < Script::kFirstNumber ? values[index]
                                        : script.numbers[index - Script::kFirstNumber];
  };
#pragma unroll 1
  for (int i = 0; i < script.call_count; ++i) {
    const auto call = script.calls[i];
    const float inputs[] = {value(call.arguments[0]), value(call.arguments[1]),
                            value(call.arguments[2])};
    values[Script::kFirstResult + i] = apply_function(call.function, inputs);
  }
  return value(script.result);
}
