#include "src/targets/cpu/finisher.hpp"

#include <algorithm>

#include "templates/x86/evaluate.hpp"

namespace shapejit::cpu {

Finisher::Sums Finisher::Sums::dense(int64_t pixels, int64_t channels,
                                     const x86::VectorType& vectors) {
  const int64_t pixel = round_up(channels, vectors.lanes());
  return {{.row_stride = pixel, .element_bytes = vectors.lane_bytes}, pixels * pixel};
}

void Finisher::check_supported(const Formula* formula, DType dtype) {
  if (formula == nullptr) return;
  const DType floats = is_quantized(dtype) ? DType::f32 : dtype;
  for (const Broadcast& operand : formula->operands) {
    require<UnsupportedProblem>(operand.dtype == floats || is_quantized(operand.dtype), "operands",
                                "on the CPU {} must be {}, s8 or u8, not {}", operand.name,
                                to_text(floats), to_text(operand.dtype));
  }
}

x86::Epilogue Finisher::kernels_part(const x86::Epilogue& whole) {
  return {.alpha = whole.alpha,
          .bias = whole.bias,
          .requantize_to = whole.requantize_to ? std::optional(DType::f32) : std::nullopt};
}

Finisher::Finisher(SharedFormula formula, const Images& y, const x86::Epilogue& whole,
                   const Sums& sums, bool pads)
    : formula_(std::move(formula)),
      y_(y),
      y_bytes_(whole.requantize_to ? size_of(*whole.requantize_to) : sums.scanline.element_bytes),
      epilogue_(whole),
      sums_(sums),
      pads_(pads) {}

Finisher::Shape Finisher::shape_of(const Block& block) const {
  return {block.pixels, block.channels, y_.block > 1 ? block.corner.c % y_.block : 0};
}

void Finisher::emit(x86::Assembler& a, const Block& example) {
  const Shape shape = shape_of(example);
  if (std::ranges::count(functions_, shape, &Function::shape) > 0) return;
  if (functions_.empty()) program_ = formula_->expression.program(x86::dialect_of(a.vector_type()));
  const auto view_of = [&](const Nchw& strides, int64_t block, int64_t element_bytes) {
    return x86::MatrixView{strides.w, strides.c, block, element_bytes, example.corner.c % block,
                           pads_};
  };
  std::vector<x86::Finish::Operand> operands;
  for (const Broadcast& operand : formula_->operands) {
    operands.push_back({view_of(operand.strides, operand.block, size_of(operand.dtype)),
                        type_of(operand.dtype).encoding == Encoding::signed_integer});
  }
  functions_.push_back(
      {shape, x86::emit_finish(
                  a, {example.pixels, example.channels, sums_.scanline,
                      view_of(y_.strides, y_.block, y_bytes_), operands, &program_, epilogue_})});
}

void Finisher::run(const x86::CodeBlock& code, const Call& call, const Block& block,
                   const void* sums, const x86::Requantization* scalars) const {
  auto* finish = code.function_at<x86::FinishFunction>(
      std::ranges::find(functions_, shape_of(block), &Function::shape)->offset);
  const std::vector<Broadcast>& operands = formula_->operands;
  Nchw at = block.corner;
  for (int64_t scanline = 0; scanline < block.scanlines; ++scanline, ++at.h) {
    const int64_t offset = y_.offset(at.n, at.c, at.h, at.w) * y_bytes_;
    x86::FinishPointers pointers{static_cast<const std::byte*>(sums) + sums_.bytes(scanline),
                                 call.y() + offset,
                                 offset_by(call.residual(), offset),
                                 scalars,
                                 {}};
    for (std::size_t i = 0; i < operands.size(); ++i)
      pointers.operands[i] =
          call.formula_operand(i) + operands[i].offset(at) * size_of(operands[i].dtype);
    finish(&pointers);
  }
}

}  // namespace shapejit::cpu
