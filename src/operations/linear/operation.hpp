#pragma once

#include "src/core/operation.hpp"

namespace shapejit {

template <>
struct Operation<Linear> : WithoutGenericKernels<Linear> {
  static constexpr std::string_view kName = "linear";
  static constexpr auto kFields = std::tuple(
      required_field("m", &Linear::m), required_field("n", &Linear::n),
      required_field("k", &Linear::k), field("experts", &Linear::experts),
      field("gate", &Linear::gate), field("bits", &Linear::bits), field("group", &Linear::group),
      field("zeros", &Linear::zeros), field("prepack", &Linear::prepack),
      field("ldx", &Linear::ldx), field("ldy", &Linear::ldy),
      field("w_strides", &Linear::w_strides), field("x_scales_strides", &Linear::x_scales_strides),
      field("w_scales_strides", &Linear::w_scales_strides), field("dtype", &Linear::dtype),
      field("w_dtype", &Linear::w_dtype), field("out_dtype", &Linear::out_dtype),
      field("align", &Linear::align));

  static void validate(const Linear& op);
  static Linear normalize(Linear op);
  static OperandTable operands(const Linear& op);
  static EpilogueOutput epilogue_output(const Linear& op);
  static Plans plan(const Linear& op, const SharedFormula& formula, const Machine& machine);

  static std::vector<Varying> varying_axes(const Linear& /*op*/) { return {Varying::m}; }
  static int64_t& extent(Linear& op, Varying /*axis*/) { return op.m; }
  static ExtentSteps steps(const Linear& /*op*/, Varying /*axis*/) { return {}; }
  static std::unique_ptr<Plan> plan_varying(const RunTimeExtent& extent,
                                            const Resize<Linear>& resize, const Machine& machine);
};

}  // namespace shapejit
