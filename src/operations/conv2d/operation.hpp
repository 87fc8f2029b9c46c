#pragma once

#include "src/core/operation.hpp"

namespace shapejit {

template <>
struct Operation<Conv2d> {
  static constexpr std::string_view kName = "conv2d";
  static constexpr auto kFields = std::tuple_cat(
      std::tuple(required_field("x", &Conv2d::x), required_field("k", &Conv2d::k),
                 required_field("kernel", &Conv2d::kernel, write_kernel),
                 field("stride", &Conv2d::stride), field("dilation", &Conv2d::dilation),
                 field("pad", &Conv2d::pad), field("groups", &Conv2d::groups),
                 field("flip", &Conv2d::flip), field("layout", &Conv2d::layout),
                 field("x_strides", &Conv2d::x_strides), field("y_strides", &Conv2d::y_strides),
                 field("w_layout", &Conv2d::w_layout), field("per_sample", &Conv2d::per_sample),
                 field("algo", &Conv2d::algo)),
      epilogue_fields<Conv2d>());

  static void validate(const Conv2d& op);
  static Conv2d normalize(Conv2d op);
  static OperandTable operands(const Conv2d& op);
  static EpilogueOutput epilogue_output(const Conv2d& op);
  static Plans plan(const Conv2d& op, const SharedFormula& formula, const Machine& machine);
  static std::vector<Conv2d> exemplars(const Conv2d& op, const Machine& machine);
  static std::unique_ptr<Plan> plan_generic(const Conv2d& op, const SharedFormula& formula,
                                            const Conv2d& exemplar, const Machine& machine);

  static std::vector<Varying> varying_axes(const Conv2d& /*op*/) {
    return {Varying::batch, Varying::w};
  }
  static int64_t& extent(Conv2d& op, Varying axis);
  static ExtentSteps steps(const Conv2d& op, Varying axis);
  static std::unique_ptr<Plan> plan_varying(const RunTimeExtent& extent,
                                            const Resize<Conv2d>& resize, const Machine& machine);
};

}  // namespace shapejit
