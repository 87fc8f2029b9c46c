// How a problem's types map onto the micro-kernel. Convolution and GEMM share this.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "shapejit/kernel.hpp"
#include "src/core/formula.hpp"
#include "templates/x86/micro_kernel.hpp"

namespace shapejit::cpu {

struct Numerics {
  /// The ways to multiply these types, best first. Throws UnsupportedProblem if there is none, or
  /// if an s32 could not hold the sum of `terms` products.
  static std::vector<Numerics> options(DType in, DType out, int64_t terms,
                                       std::string_view terms_field, x86::Isa isa);

  bool is_float() const { return multiply == x86::Multiply::floats; }
  int lane_bytes() const { return in == DType::f64 ? 8 : 4; }
  /// Elements of A or B in a lane.
  int64_t depth() const { return x86::depth_per_step(multiply); }
  /// An element of A or B, as the micro-kernel reads it.
  int64_t operand_bytes() const { return lane_bytes() / depth(); }
  /// Whether the micro-kernel can read the caller's x as it is.
  bool takes_input_as_is() const {
    return is_float() || (in == DType::u8 && multiply == x86::Multiply::byte_quads);
  }
  std::string_view name() const;

  template <class Op>
  x86::Epilogue epilogue(const Op& op) const {
    return {.bias = op.bias,
            .residual = op.residual,
            .act = function_of(op.act),
            .requantize_to = is_float() ? std::nullopt : std::optional(out)};
  }

  /// Fills in the scalars of an integer call. For floats, leaves them as they are.
  void prepare(const Quantization& given, x86::Requantization& scalars) const;

  /// Copies rows of x, converting them to what the micro-kernel reads. Strides count elements.
  void convert(const std::byte* from, Axis rows, Axis columns, std::byte* to,
               int64_t to_row_stride) const;

  /// Writes `count` converted elements that stand for zero.
  void fill_with_zero(std::byte* to, int64_t count, const x86::Requantization& scalars) const;

  DType in, out;
  x86::Multiply multiply;
};

}  // namespace shapejit::cpu
