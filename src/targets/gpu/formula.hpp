// The host's side of templates/cuda/epilogue/: formulas and activations as CUDA source or, for a
// generic kernel, as data.
#pragma once

#include "jit/nvrtc/prelude.hpp"
#include "src/core/formula.hpp"
#include "src/targets/gpu/view.hpp"
#include "templates/layouts.hpp"

namespace shapejit::gpu {

/// A type as a kernel knows it.
constexpr int format_of(DType dtype) {
  const Type& type = type_of(dtype);
  return layout::format_of(type.bits, type.exponent_bits,
                           type.encoding != Encoding::unsigned_integer);
}

/// Of a product, as common/elements.cuh and the tensor cores take them.
void declare_types(cuda::Prelude& prelude, DType factor, DType out);

/// What a formula adds to a specialized kernel.
struct FormulaCost {
  /// `formula` may be null. Throws UnsupportedProblem for an operand that no kernel can read.
  static FormulaCost of(const Formula* formula, DType dtype);

  /// For a thread that finishes this many neighbouring channels at a time.
  int64_t registers(int64_t channels) const {
    return channels * channel_operands + std::max<int64_t>(bytes_per_output - 2, 0) * channels / 2;
  }

  int64_t operations = 0;
  int64_t channel_operands = 0;
  int64_t bytes_per_output = 0;  ///< Of the operands that differ from one output to the next.
};

/// Defines formula(), for a problem of this type. `formula` may be null.
void define_formula(cuda::Prelude& prelude, const Formula* formula, DType dtype);

/// Defines activate(), in the precision of a problem of this type.
void define_activation(cuda::Prelude& prelude, Activation act, DType dtype);

/// Defines activate(), formula() and the formula's operands, or in a generic prelude the functions
/// that a script may call. `formula` may be null.
void define_epilogue(cuda::Prelude& prelude, const Formula* formula, DType dtype, Activation act,
                     const View& y, int64_t channels);

layout::Script script_of(const Formula* formula);

}  // namespace shapejit::gpu
