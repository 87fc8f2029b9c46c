#include "src/operations/gemm/merged_batch.hpp"

#include <algorithm>

#include "src/core/restated_plan.hpp"

namespace shapejit::gemm {
namespace {

template <class Move>
SharedFormula with_operands_moved(const SharedFormula& formula, const Move& move) {
  if (!formula) return nullptr;
  Formula moved = *formula;
  for (Broadcast& operand : moved.operands) operand.strides = move(operand.strides);
  return std::make_shared<const Formula>(moved);
}

/// With one b, the rows of every a.
std::optional<Geometry> with_rows_stacked(const Geometry& geometry) {
  // A packed a would then suit only the kernels that merge too.
  if (geometry.gemm.prepack == Prepack::a || geometry.gemm.prepack == Prepack::ab)
    return std::nullopt;
  const int64_t m = geometry.gemm.m;
  const auto& [_, formula, a, b, c, is_swapped] = geometry;
  const auto follows_on = [&](int64_t batch_stride, int64_t row_stride) {
    return m == 1 || batch_stride == m * row_stride;
  };
  const auto stacks = [&](const Broadcast& operand) {
    return follows_on(operand.strides.n, operand.strides.w);
  };
  if (b.batch_stride != 0 || a.column_stride != 1 || !follows_on(a.batch_stride, a.row_stride) ||
      !follows_on(c.batch_stride, c.row_stride) ||
      (formula && !std::ranges::all_of(formula->operands, stacks)))
    return std::nullopt;
  Gemm gemm = geometry.gemm;
  gemm.m *= std::exchange(gemm.batch, 1);
  gemm.ta = false;
  gemm.lda = a.batch_stride / m;
  gemm.ldc = c.batch_stride / m;
  if (gemm.lda < gemm.k || gemm.ldc < gemm.n) return std::nullopt;
  return Geometry(gemm, with_operands_moved(formula, [&](const Nchw& strides) {
                    return Nchw{0, strides.c, 0, strides.n / m};
                  }));
}

/// With one a, and each b a vector: those vectors as rows, by the transpose of a.
std::optional<Geometry> with_vectors_stacked(const Geometry& geometry) {
  const auto& [given, formula, a, b, c, is_swapped] = geometry;
  if (a.batch_stride != 0 || given.n != 1 || given.bias || given.prepack != Prepack::none ||
      is_quantized(given.dtype) || b.row_stride != 1 || b.batch_stride < given.k ||
      c.row_stride != 1 || c.batch_stride < given.m)
    return std::nullopt;
  Gemm gemm = given;
  gemm.m = std::exchange(gemm.batch, 1);
  gemm.n = given.m;
  gemm.ta = false;
  gemm.tb = !given.ta;
  gemm.lda = b.batch_stride;
  gemm.ldb = a.leading;
  gemm.ldc = c.batch_stride;
  return Geometry(gemm, with_operands_moved(formula, [](const Nchw& strides) {
                    return Nchw{0, strides.w, 0, strides.n};
                  }));
}

}  // namespace

void add_merged_plans(const Geometry& geometry, const std::function<Plans(const Geometry&)>& plan,
                      Plans& plans) {
  if (geometry.gemm.batch == 1 || geometry.gemm.batch * geometry.gemm.m > kMaxExtent) return;
  const std::optional<Geometry> rows = with_rows_stacked(geometry);
  const std::optional<Geometry> merged = rows ? rows : with_vectors_stacked(geometry);
  if (!merged) return;
  for (auto& one : plan(*merged)) {
    plans.push_back(rows ? std::make_unique<ReboundPlan>(std::move(one), "merged", [](Call&) {})
                         : with_factors_swapped(std::move(one), "merged"));
  }
}

}  // namespace shapejit::gemm
