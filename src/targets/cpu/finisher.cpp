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
    const bool is_widened =
        type_of(operand.dtype).is_half() && floats == DType::f32 && operand.block == 1;
    require<UnsupportedProblem>(
        operand.dtype == floats || is_quantized(operand.dtype) || is_widened, "operands",
        "on the CPU {} must be {}, s8 or u8 here, not {}", operand.name, to_text(floats),
        to_text(operand.dtype));
  }
}

x86::Epilogue Finisher::kernels_part(const x86::Epilogue& whole) {
  return {.alpha = whole.alpha,
          .bias = whole.bias,
          .requantize_to = whole.requantize_to ? std::optional(DType::f32) : std::nullopt,
          .bias_by_row = whole.bias_by_row};
}

x86::Epilogue Finisher::rest_of(x86::Epilogue whole) {
  whole.alpha = 1;
  whole.bias = false;
  return whole;
}

Finisher::Finisher(SharedFormula formula, const Images& y, const x86::Epilogue& epilogue,
                   const Sums& sums, bool pads)
    : formula_(std::move(formula)),
      y_(y),
      y_bytes_(epilogue.requantize_to ? size_of(*epilogue.requantize_to)
               : epilogue.half_out    ? size_of(*epilogue.half_out)
                                      : sums.scanline.element_bytes),
      bias_bytes_(epilogue.half_bias ? size_of(*epilogue.half_bias) : sums.scanline.element_bytes),
      epilogue_(epilogue),
      sums_(sums),
      pads_(pads) {}

std::span<const Broadcast> Finisher::operands() const {
  return formula_ ? formula_->operands : std::span<const Broadcast>();
}

Finisher::Shape Finisher::shape_of(const Block& block) const {
  return {block.pixels, block.channels, y_.block > 1 ? block.corner.c % y_.block : 0};
}

void Finisher::emit(x86::Assembler& a, const Block& example) {
  const Shape shape = shape_of(example);
  if (std::ranges::count(functions_, shape, &Function::shape) > 0) return;
  if (functions_.empty()) {
    const expression::Dialect dialect = x86::dialect_of(a.vector_type());
    program_ = formula_ ? formula_->expression.program(dialect)
                        : Expression::parse("acc").program(dialect);
  }
  const auto view_of = [&](const Nchw& strides, int64_t block, int64_t element_bytes) {
    return x86::MatrixView{strides.w, strides.c, block, element_bytes, example.corner.c % block,
                           pads_};
  };
  std::vector<x86::Finish::Operand> views;
  for (const Broadcast& operand : operands()) {
    views.push_back(
        {view_of(operand.strides, operand.block, size_of(operand.dtype)), operand.dtype});
  }
  functions_.push_back({shape, x86::emit_finish(a, {example.pixels,
                                                    example.channels,
                                                    sums_.scanline,
                                                    view_of(y_.strides, y_.block, y_bytes_),
                                                    views,
                                                    &program_,
                                                    epilogue_,
                                                    {.element_bytes = bias_bytes_}})});
}

void Finisher::run(const x86::CodeBlock& code, const Call& call, const Block& block,
                   const void* sums, const x86::Requantization* scalars) const {
  auto* finish = code.function_at<x86::FinishFunction>(
      std::ranges::find(functions_, shape_of(block), &Function::shape)->offset);
  const std::span<const Broadcast> named = operands();
  const void* const bias_or_scalars =
      epilogue_.bias ? static_cast<const void*>(call.bias() + block.corner.c * bias_bytes_)
                     : scalars;
  Nchw at = block.corner;
  for (int64_t scanline = 0; scanline < block.scanlines; ++scanline, ++at.h) {
    const int64_t offset = y_.offset(at.n, at.c, at.h, at.w) * y_bytes_;
    x86::FinishPointers pointers{static_cast<const std::byte*>(sums) + sums_.bytes(scanline),
                                 call.y() + offset,
                                 offset_by(call.residual(), offset),
                                 bias_or_scalars,
                                 {}};
    for (std::size_t i = 0; i < named.size(); ++i)
      pointers.operands[i] =
          call.formula_operand(i) + named[i].offset(at) * size_of(named[i].dtype);
    finish(&pointers);
  }
}

}  // namespace shapejit::cpu
