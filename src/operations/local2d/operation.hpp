// A locally connected layer and its two gradients, which share their fields and their checks.
#pragma once

#include "src/core/operation.hpp"

namespace shapejit {

template <class Op>
constexpr auto local_layer_fields() {
  return std::tuple(required_field("x", &Op::x), required_field("k", &Op::k),
                    required_field("kernel", &Op::kernel, write_kernel),
                    field("stride", &Op::stride), field("pad", &Op::pad),
                    field("groups", &Op::groups), field("flip", &Op::flip),
                    field("x_strides", &Op::x_strides), field("y_strides", &Op::y_strides));
}

template <>
struct Operation<Local2d> {
  static constexpr std::string_view kName = "local2d";
  static constexpr auto kFields =
      std::tuple_cat(local_layer_fields<Local2d>(), epilogue_fields<Local2d>());

  static void validate(const Local2d& op);
  static Local2d normalize(Local2d op);
  static OperandTable operands(const Local2d& op);
  static EpilogueOutput epilogue_output(const Local2d& op);
  static Plans plan(const Local2d& op, const SharedFormula& formula, const Machine& machine);
  static std::vector<Local2d> exemplars(const Local2d& op, const Machine& machine);
  static std::unique_ptr<Plan> plan_generic(const Local2d& op, const SharedFormula& formula,
                                            const Local2d& exemplar, const Machine& machine);
};

template <Local2dGradient kGradient>
struct Operation<Local2dBackward<kGradient>> {
  using Op = Local2dBackward<kGradient>;

  static constexpr std::string_view kName =
      kGradient == Local2dGradient::data ? "local2d_backward_data" : "local2d_backward_weights";
  static constexpr auto kFields = std::tuple_cat(
      local_layer_fields<Op>(), std::tuple(field("dtype", &Op::dtype), field("align", &Op::align)));

  static void validate(const Op& op);
  static Op normalize(Op op);
  static OperandTable operands(const Op& op);
  static Plans plan(const Op& op, const SharedFormula& formula, const Machine& machine);
  static std::vector<Op> exemplars(const Op& op, const Machine& machine);
  static std::unique_ptr<Plan> plan_generic(const Op& op, const SharedFormula& formula,
                                            const Op& exemplar, const Machine& machine);
};

extern template struct Operation<Local2dBackwardData>;
extern template struct Operation<Local2dBackwardWeights>;

}  // namespace shapejit
