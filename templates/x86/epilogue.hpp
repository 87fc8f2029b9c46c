#pragma once

#include <optional>
#include <vector>

#include "jit/x86/assembler.hpp"
#include "shapejit/operations.hpp"
#include "templates/expression/functions.hpp"
#include "templates/x86/matrix_view.hpp"

namespace shapejit::x86 {

/// out = act(alpha sums + beta out + bias + residual). With beta = 0, out is never read.
struct Epilogue {
  double alpha = 1;
  double beta = 0;
  bool bias = false;
  bool residual = false;
  const expression::Function* act = nullptr;
  /// Set if the sums are s32: the type that they become, by the formula of shapejit::Quantization.
  std::optional<DType> requantize_to{};
  /// The bias has a value for each row, and not for each column. For floats.
  bool bias_by_row = false;
  /// Set if they are halves. Only a Finish takes those.
  std::optional<DType> half_out{}, half_bias{};
};

/// The run-time scalars of an 8-bit product, each repeated across a vector.
struct alignas(64) Requantization {
  std::int32_t x_zero[16];  ///< As the products see x.
  float x_scale[16];
  std::int32_t r_zero[16];
  float r_scale[16];
  /// y_scale times `power`, a power of two, is `divisor`: so near 1 that no remainder underflows.
  float power[16], divisor[16], reciprocal[16];
  float least[16], most[16];  ///< The output's range, less its zero point, times the divisor.
  std::int32_t y_zero[16];
  const float* w_scale;  ///< Of the first column.
};

/// The operands of an epilogue, at the first row and column to be stored.
struct Destination {
  Pointer out, bias, residual;
  MatrixView view;
  Pointer requantization{}, w_scale{};
  Pointer weight_sums{};  ///< Of each column, in whole vectors.

  /// `bytes` further in the output, which is `column_bytes` further in what is kept for each
  /// column.
  Destination at(int64_t bytes, int64_t column_bytes) const {
    Destination moved = *this;
    moved.out.offset += bytes;
    moved.residual.offset += bytes;
    moved.bias.offset += column_bytes;
    moved.w_scale.offset += column_bytes;
    moved.weight_sums.offset += column_bytes;
    return moved;
  }
};

/// Finishes and stores one vector of `columns` sums for each of some neighbouring rows. Needs four
/// spare registers.
void apply_epilogue(Assembler& a, const Epilogue& epilogue, std::vector<Vector> sums,
                    const Destination& to, int columns);

/// The end of that: adds the residual to floats, activates them, and stores them as the output's
/// type.
void store_values(Assembler& a, const Epilogue& epilogue, std::vector<Vector> values,
                  const Destination& to, int columns);

}  // namespace shapejit::x86
