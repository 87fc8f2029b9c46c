#include "src/core/operation.hpp"

#include <cmath>
#include <limits>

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

template <>
std::string_view Operation<Gemm>::name() {
  return "gemm";
}

template <>
const Fields<Gemm>& Operation<Gemm>::fields() {
  static const auto* const all = new auto(with_epilogue_fields<Gemm>({
      required_field<&Gemm::m>("m"),
      required_field<&Gemm::n>("n"),
      required_field<&Gemm::k>("k"),
      field<&Gemm::ta>("ta"),
      field<&Gemm::tb>("tb"),
      field<&Gemm::lda>("lda"),
      field<&Gemm::ldb>("ldb"),
      field<&Gemm::ldc>("ldc"),
      field<&Gemm::alpha>("alpha"),
      field<&Gemm::beta>("beta"),
      field<&Gemm::batch>("batch"),
      field<&Gemm::stride_a>("stride_a"),
      field<&Gemm::stride_b>("stride_b"),
      field<&Gemm::stride_c>("stride_c"),
      field<&Gemm::prepack>("prepack"),
  }));
  return *all;
}

template <>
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
  if (size_of(op.dtype) == 1) {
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

template <>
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

template <>
Signature Operation<Gemm>::signature(const Gemm& op) {
  Signature signature = arithmetic_signature(op);
  signature.naming = Naming::a_b_c;
  signature.reads_inputs = op.k > 0;
  signature.writes_output = op.m > 0 && op.n > 0 && op.batch > 0;
  return signature;
}

template <>
Plans Operation<Gemm>::plan(const Gemm& op, const Machine& machine) {
  const gemm::Geometry geometry(op);
  return machine.is_cuda() ? plan_on_cuda(geometry, machine) : plan_on_cpu(geometry, machine.isa());
}

template <>
std::vector<Gemm> Operation<Gemm>::exemplars(const Gemm& op, const Machine& machine) {
  if (!machine.is_cuda()) return {};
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

template <>
std::unique_ptr<Plan> Operation<Gemm>::plan_generic(const Gemm& op, const Gemm& exemplar,
                                                    const Machine& machine) {
  return generic_plan_on_cuda(gemm::Geometry(op), gemm::Geometry(exemplar), machine);
}

}  // namespace shapejit
