#include "src/operations/gemm/maps.hpp"

#include "src/core/restated_plan.hpp"
#include "src/operations/copies.hpp"
#include "src/operations/elementwise/operation.hpp"
#include "src/operations/gemm/operation.hpp"

namespace shapejit::gemm {
namespace {

using Map = Operation<Elementwise>;

void as_operands_of_the_map(Call& call) {
  std::size_t next = Call::kFormulaOperands;
  // In the order of their names.
  for (const std::byte* operand : {call.bias(), call.residual(), call.w()}) {
    if (operand != nullptr) call.pointers[next++] = operand;
  }
}

/// Whether a map's own expression can be the epilogue.
bool has_plain_epilogue(const Geometry& geometry) {
  const Gemm& gemm = geometry.gemm;
  return !geometry.formula && gemm.beta == 0 && (!gemm.out_dtype || !gemm.residual);
}

/// From the map's x to c, in the shape batch x m x n.
Elementwise map_to_c(const Geometry& geometry, DType dtype, std::vector<int64_t> x_strides) {
  const Gemm& gemm = geometry.gemm;
  return {.shape = {gemm.batch, gemm.m, gemm.n},
          .x_strides = std::move(x_strides),
          .y_strides = strides_of(geometry.c.axes()),
          .dtype = dtype,
          .out_dtype = gemm.out_dtype.value_or(gemm.dtype),
          .align = gemm.align};
}

/// `sum` is an expression of the map's x, and perhaps of the second factor, which `operands` then
/// declares as `second`.
Plans with_plain_epilogue(const Gemm& gemm, const Elementwise& map, std::string sum,
                          std::vector<std::string> operands, const Machine& machine) {
  if (gemm.bias) {
    sum += " + bias_of_c";
    operands.emplace_back("bias_of_c:channel");
  }
  if (gemm.residual) {
    sum += " + residual_of_c";
    operands.emplace_back("residual_of_c:tensor");
  }
  if (gemm.act != Activation::none) sum = fmt::format("{}({})", to_text(gemm.act), sum);
  Plans plans =
      Map::plan(map,
                std::make_shared<const Formula>(sum, fmt::format("{}", fmt::join(operands, ",")),
                                                Map::epilogue_output(map), gemm.dtype),
                machine);
  for (auto& plan : plans)
    plan = std::make_unique<ReboundPlan>(std::move(plan), "outer", as_operands_of_the_map);
  return plans;
}

}  // namespace

void add_outer_plans(const Geometry& geometry, const Machine& machine, Plans& plans) {
  const auto& [gemm, formula, a, b, c, is_swapped] = geometry;
  if (gemm.k != 1 || !has_plain_epilogue(geometry) || gemm.alpha != 1 ||
      gemm.prepack != Prepack::none || is_quantized(gemm.dtype) || gemm.out_dtype)
    return;
  std::ranges::move(
      with_plain_epilogue(
          gemm, map_to_c(geometry, gemm.dtype, {a.batch_stride, a.row_stride, 0}), "acc * second",
          {fmt::format("second:{}x0x{}", b.batch_stride, b.column_stride)}, machine),
      std::back_inserter(plans));
}

void add_stacked_plans(const Geometry& geometry, const Machine& machine, Plans& plans) {
  const auto& [gemm, formula, a, b, c, is_swapped] = geometry;
  const bool is_all_formula =
      formula && !gemm.bias && !gemm.residual && gemm.beta == 0 && gemm.act == Activation::none;
  // Beyond this, each matrix fills the tiles by itself.
  constexpr int64_t kMostColumns = 256;
  const int64_t columns = gemm.batch * gemm.n;
  if (gemm.batch == 1 || a.batch_stride != 0 || gemm.n > kMostColumns || gemm.k == 0 ||
      columns > kMaxExtent / 2 || !type_of(gemm.dtype).is_f32_or_half() ||
      gemm.prepack != Prepack::none || !(is_all_formula || has_plain_epilogue(geometry)))
    return;

  const int64_t pitch = round_up(columns, 16);
  const bool are_stacked = gemm.tb && b.batch_stride == gemm.n * b.column_stride;
  Gemm product{.m = gemm.m,
               .n = columns,
               .k = gemm.k,
               .ta = gemm.ta,
               .tb = gemm.tb,
               .lda = gemm.lda,
               .ldb = are_stacked ? b.column_stride
                      : gemm.tb   ? round_up(gemm.k, 8)
                                  : pitch,
               .ldc = pitch,
               .alpha = gemm.alpha,
               .dtype = gemm.dtype,
               .out_dtype = DType::f32,
               .math = gemm.math,
               .align = gemm.align};
  product = Operation<Gemm>::normalize(product);
  Plans stacked = Operation<Gemm>::plan(product, nullptr, machine);
  if (!are_stacked) {
    const Matrices all = Geometry(product).b;
    const Elementwise map{
        .shape = {gemm.batch, gemm.k, gemm.n},
        .x_strides = strides_of(b.axes()),
        .y_strides = {gemm.n * all.column_stride, all.row_stride, all.column_stride},
        .dtype = gemm.dtype,
        .align = gemm.align};
    stacked = with_copy(
        std::move(stacked),
        {Call::kInputs + kSecondFactor, "gathered", all.dense_batch_stride() * size_of(gemm.dtype),
         Map::plan(map, nullptr, machine)},
        machine);
  }
  const Elementwise map = map_to_c(geometry, DType::f32, {gemm.n, pitch, 1});
  std::ranges::move(with_copy(std::move(stacked),
                              {Call::kOutputs, "stacked", gemm.m * pitch * size_of(DType::f32),
                               formula ? Map::plan(map, formula, machine)
                                       : with_plain_epilogue(gemm, map, "acc", {}, machine)},
                              machine),
                    std::back_inserter(plans));
}

}  // namespace shapejit::gemm
