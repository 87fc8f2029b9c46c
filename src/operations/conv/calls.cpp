#include "src/operations/conv/calls.hpp"

namespace shapejit::conv {

Call moved(Call call, const Geometry& geometry, int64_t n, const Sizes& input,
           const Sizes& output) {
  const Conv& conv = geometry.conv;
  const auto offset = [&](const Strides& strides, const Sizes& pixel) {
    return n * strides.n + strides.offset(pixel);
  };
  advance(call, Call::kInputs + kFirstFactor, offset(geometry.in.strides, input), conv.dtype);
  for (const std::size_t slot : {Call::kOutputs, Call::kResidual})
    advance(call, slot, offset(geometry.out.strides, output), conv.out_dtype.value_or(conv.dtype));
  for (std::size_t i = 0; i < geometry.operands.size(); ++i) {
    advance(call, Call::kFormulaOperands + i, offset(geometry.operands[i], output),
            geometry.formula->operands[i].dtype);
  }
  return call;
}

SharedFormula formula_of_sublayer(const Geometry& geometry, const Sizes& step,
                                  bool slices_are_images) {
  if (!geometry.formula) return nullptr;
  Formula own = *geometry.formula;
  for (std::size_t i = 0; i < own.operands.size(); ++i) {
    Strides strides = geometry.operands[i];
    for (std::size_t axis = 0; axis < kAxes; ++axis)
      strides.along[axis] *= step[axis] < geometry.out.size[axis] ? step[axis] : 0;
    if (slices_are_images) strides.n = std::exchange(strides.along[kDepth], 0);
    own.operands[i].strides = strides.of_images();
    own.operands[i].depth_stride = strides.along[kDepth];
  }
  return std::make_shared<const Formula>(std::move(own));
}

}  // namespace shapejit::conv
