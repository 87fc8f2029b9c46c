#include "src/operations/gemm/operation.hpp"

#include <cmath>
#include <limits>

#include "src/operations/gemm/maps.hpp"
#include "src/operations/gemm/planners.hpp"
#include "src/targets/gpu/templates.hpp"

namespace shapejit {
namespace {

void check_leading(std::string_view field, std::optional<int64_t> leading, int64_t stored_columns) {
  if (!leading) return;
  check_range(field, {*leading}, 0);
  require(*leading >= stored_columns, field,
          "must be at least the {} elements of a stored row, got {}", stored_columns, *leading);
}

void normalize_strides(const gemm::Matrices& matrices, std::optional<int64_t>& leading,
                       std::optional<int64_t>& batch_stride) {
  if (matrices.leading == matrices.dense_leading) leading.reset();
  batch_stride = matrices.batch_stride;
  if (batch_stride == matrices.dense_batch_stride()) batch_stride.reset();
}

}  // namespace

void Operation<Gemm>::validate(const Gemm& op) {
  check_enum("prepack", op.prepack);
  check_epilogue(op);
  check_range("m", {op.m}, 0);
  check_range("n", {op.n}, 0);
  check_range("k", {op.k}, 0);
  check_range("batch", {op.batch}, 0);
  const double largest = op.dtype == DType::f64 ? std::numeric_limits<double>::max()
                                                : std::numeric_limits<float>::max();
  require(std::abs(op.alpha) <= largest, "alpha", "must be finite, and at most {:.3g}", largest);
  require(std::abs(op.beta) <= largest, "beta", "must be finite, and at most {:.3g}", largest);
  if (is_quantized(op.dtype)) {
    require(op.alpha == 1, "alpha", "must be 1 for {}; use x_scale", to_text(op.dtype));
    require(op.beta == 0, "beta", "must be 0 for {}; use residual=1", to_text(op.dtype));
  }
  check_leading("lda", op.lda, op.ta ? op.m : op.k);
  check_leading("ldb", op.ldb, op.tb ? op.k : op.n);
  check_leading("ldc", op.ldc, op.n);
  check_size("m", {op.batch, op.m, op.n});
  check_size("k", {op.batch, op.k, std::max(op.m, op.n)});
  const gemm::Geometry geometry(op);
  check_input_view(op.stride_a ? "stride_a" : "lda", geometry.a.axes());
  check_input_view(op.stride_b ? "stride_b" : "ldb", geometry.b.axes());
  check_output_view(op.stride_c ? "stride_c" : "ldc", geometry.c.axes());
}

Gemm Operation<Gemm>::normalize(Gemm op) {
  const gemm::Geometry geometry(op);
  normalize_strides(geometry.a, op.lda, op.stride_a);
  normalize_strides(geometry.b, op.ldb, op.stride_b);
  normalize_strides(geometry.c, op.ldc, op.stride_c);
  // Turns -0 into 0.
  op.alpha += 0.0;
  op.beta += 0.0;
  normalize_epilogue(op);
  return op;
}

OperandTable Operation<Gemm>::operands(const Gemm& op) {
  const gemm::Geometry geometry(op);
  const auto axes = [&](const gemm::Matrices& matrices) {
    std::vector<Axis> all = matrices.axes();
    if (op.batch == 1) all.erase(all.begin());
    return all;
  };
  const auto packs = [&](Prepack which) {
    return op.prepack == which || op.prepack == Prepack::ab;
  };
  return {input("a", op.dtype, axes(geometry.a), packs(Prepack::a)),
          input("b", type_of(op.dtype).second_factor, axes(geometry.b), packs(Prepack::b)),
          output("c", op.out_dtype.value_or(op.dtype), axes(geometry.c), op.beta != 0)};
}

EpilogueOutput Operation<Gemm>::epilogue_output(const Gemm& op) {
  return {gemm::Geometry(op).c_as_images(), {&Nchw::n, &Nchw::w, &Nchw::c}};
}

Plans Operation<Gemm>::plan(const Gemm& op, const SharedFormula& formula, const Machine& machine) {
  const gemm::Geometry geometry(op, formula);
  Plans plans =
      machine.is_cuda() ? plan_on_cuda(geometry, machine) : plan_on_cpu(geometry, machine.isa());
  add_stacked_plans(geometry, machine, plans);
  return plans;
}

std::vector<Gemm> Operation<Gemm>::exemplars(const Gemm& op, const Machine& machine) {
  if (!machine.is_cuda() || op.dtype == DType::f64) return {};
  return gpu::exemplars_like(Gemm{.m = 16,
                                  .n = 16,
                                  .k = 16,
                                  .ta = op.ta,
                                  .tb = op.tb,
                                  .prepack = op.k > 0 ? op.prepack : Prepack::none,
                                  .dtype = op.dtype,
                                  .out_dtype = op.out_dtype,
                                  .math = op.math});
}

std::unique_ptr<Plan> Operation<Gemm>::plan_generic(const Gemm& op, const SharedFormula& formula,
                                                    const Gemm& exemplar, const Machine& machine) {
  return generic_plan_on_cuda(gemm::Geometry(op, formula), gemm::Geometry(exemplar), machine);
}

int64_t& Operation<Gemm>::extent(Gemm& op, Varying /*axis*/) {
  return op.m;
}

ExtentSteps Operation<Gemm>::steps(const Gemm& /*op*/, Varying /*axis*/) {
  return {};
}

std::unique_ptr<Plan> Operation<Gemm>::plan_varying(const RunTimeExtent& extent,
                                                    const Resize<Gemm>& resize,
                                                    const Machine& machine) {
  return gemm::varying_plan_on_cuda(extent, resize, machine);
}

}  // namespace shapejit
