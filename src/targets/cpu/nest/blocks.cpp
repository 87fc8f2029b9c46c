#include "src/targets/cpu/nest/blocks.hpp"

#include <ranges>

namespace shapejit::cpu {

Views views_of(const Call& call) {
  Views views = {call.x(), call.y(), call.input(1)};
  for (int i = 0; i < layout::kMostFormulaOperands; ++i)
    views[kFirstOperandView + i] = call.formula_operand(i);
  return views;
}

std::shared_ptr<expression::Program> program_of(const SharedFormula& formula) {
  if (!formula) return nullptr;
  return std::make_shared<expression::Program>(
      formula->expression.program(expression::Dialect::x86_f32));
}

bool may_stream(const Nest& nest, const Loop& lanes, int vector_lanes) {
  return nest.types[kViewOfY] == DType::f32 && lanes.strides[kViewOfY] == 1 &&
         std::ranges::all_of(nest.loops, [&](const Loop& loop) {
           return &loop == &lanes || loop.extent == 1 || loop.strides[kViewOfY] % vector_lanes == 0;
         });
}

Blocks::Blocks(const x86::NestBlock& whole, const std::vector<int64_t>& parts, const Emit& emit)
    : views_(whole.nest.views()) {
  std::vector<x86::NestBlock> shapes = {whole};
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Loop& loop = whole.nest.loops[i];
    if (parts[i] >= loop.extent) continue;
    const int64_t tail = loop.extent % parts[i];
    Cut& cut =
        cuts_.emplace_back(Cut{ceil_div(loop.extent, parts[i]), {}, tail != 0 ? shapes.size() : 0});
    for (int view = 0; view < views_; ++view)
      cut.bytes[view] = parts[i] * loop.strides[view] * size_of(whole.nest.types[view]);
    count_ *= cut.parts;
    for (x86::NestBlock& shape : shapes) shape.nest.loops[i].extent = parts[i];
    for (std::size_t shape = 0; shape < cut.tail_bit; ++shape) {
      shapes.push_back(shapes[shape]);
      shapes.back().nest.loops[i].extent = tail;
    }
  }
  std::ranges::transform(shapes, std::back_inserter(functions_), emit);
}

void Blocks::run(const x86::CodeBlock& code, const Views& views, int64_t begin, int64_t end) const {
  for (int64_t block = begin; block < end; ++block) {
    Views corner = views;
    std::size_t function = 0;
    int64_t rest = block;
    for (const Cut& cut : cuts_ | std::views::reverse) {
      const int64_t part = rest % cut.parts;
      rest /= cut.parts;
      if (part == cut.parts - 1) function += cut.tail_bit;
      for (int view = 0; view < views_; ++view) corner[view] += part * cut.bytes[view];
    }
    code.function_at<x86::NestFunction>(functions_[function])(corner.data());
  }
}

}  // namespace shapejit::cpu
