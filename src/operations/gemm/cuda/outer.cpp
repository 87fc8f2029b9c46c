// An outer product as an elementwise operation, whose x is the first factor.
#include "src/core/restated_plan.hpp"
#include "src/operations/elementwise/operation.hpp"
#include "src/operations/gemm/planners.hpp"

namespace shapejit::gemm {
namespace {

void as_operands_of_the_map(Call& call) {
  std::size_t next = Call::kFormulaOperands;
  // In the order of their names.
  for (const std::byte* operand : {call.w(), call.bias(), call.residual()}) {
    if (operand != nullptr) call.pointers[next++] = operand;
  }
}

}  // namespace

void add_outer_plans(const Geometry& geometry, const Machine& machine, Plans& plans) {
  const auto& [gemm, formula, a, b, c, is_swapped] = geometry;
  if (gemm.k != 1 || formula || gemm.alpha != 1 || gemm.beta != 0 ||
      gemm.prepack != Prepack::none || is_quantized(gemm.dtype) || gemm.out_dtype)
    return;
  std::string text = "acc * b";
  std::string operands = fmt::format("b:{}x0x{}", b.batch_stride, b.column_stride);
  if (gemm.bias) {
    text += " + c";
    operands += ",c:channel";
  }
  if (gemm.residual) {
    text += " + d";
    operands += ",d:tensor";
  }
  if (gemm.act != Activation::none) text = fmt::format("{}({})", to_text(gemm.act), text);
  using Map = Operation<Elementwise>;
  const Elementwise map{.shape = {gemm.batch, gemm.m, gemm.n},
                        .x_strides = {a.batch_stride, a.row_stride, 0},
                        .y_strides = strides_of(c.axes()),
                        .dtype = gemm.dtype,
                        .align = gemm.align};
  const auto product =
      std::make_shared<const Formula>(text, operands, Map::epilogue_output(map), gemm.dtype);
  for (auto& plan : Map::plan(map, product, machine))
    plans.push_back(
        std::make_unique<ReboundPlan>(std::move(plan), "outer", as_operands_of_the_map));
}

}  // namespace shapejit::gemm
