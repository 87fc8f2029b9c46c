#pragma once

#include "src/core/operation.hpp"

namespace shapejit {

template <>
struct Operation<Gemm> {
  static constexpr std::string_view kName = "gemm";
  static constexpr auto kFields = std::tuple_cat(
      std::tuple(required_field("m", &Gemm::m), required_field("n", &Gemm::n),
                 required_field("k", &Gemm::k), field("ta", &Gemm::ta), field("tb", &Gemm::tb),
                 field("lda", &Gemm::lda), field("ldb", &Gemm::ldb), field("ldc", &Gemm::ldc),
                 field("alpha", &Gemm::alpha), field("beta", &Gemm::beta),
                 field("batch", &Gemm::batch), field("stride_a", &Gemm::stride_a),
                 field("stride_b", &Gemm::stride_b), field("stride_c", &Gemm::stride_c),
                 field("prepack", &Gemm::prepack)),
      epilogue_fields<Gemm>());

  static void validate(const Gemm& op);
  static Gemm normalize(Gemm op);
  static OperandTable operands(const Gemm& op);
  static EpilogueOutput epilogue_output(const Gemm& op);
  static Plans plan(const Gemm& op, const SharedFormula& formula, const Machine& machine);
  static std::vector<Gemm> exemplars(const Gemm& op, const Machine& machine);
  static std::unique_ptr<Plan> plan_generic(const Gemm& op, const SharedFormula& formula,
                                            const Gemm& exemplar, const Machine& machine);

  static std::vector<Varying> varying_axes(const Gemm& /*op*/) { return {Varying::m}; }
  static int64_t& extent(Gemm& op, Varying axis);
  static ExtentSteps steps(const Gemm& op, Varying axis);
  static std::unique_ptr<Plan> plan_varying(const RunTimeExtent& extent, const Resize<Gemm>& resize,
                                            const Machine& machine);
};

}  // namespace shapejit
