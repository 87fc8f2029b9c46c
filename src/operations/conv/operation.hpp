#pragma once

#include "src/core/operation.hpp"

namespace shapejit {

namespace conv {

/// Numbers for each axis, as a line has them: with x between, or as one if they may be and agree.
std::string write_sizes(const std::vector<int64_t>& sizes, bool may_join);
std::string write_pad(const Conv& op);

template <auto kMember, bool kMayJoin>
std::string write_member(const Conv& op) {
  return write_sizes(op.*kMember, kMayJoin);
}

}  // namespace conv

template <>
struct Operation<Conv> {
  static constexpr std::string_view kName = "conv";
  static constexpr auto kFields = std::tuple_cat(
      std::tuple(
          field("", &Conv::pass),
          required_field("x", &Conv::x, conv::write_member<&Conv::x, false>),
          required_field("k", &Conv::k),
          required_field("kernel", &Conv::kernel, conv::write_member<&Conv::kernel, false>),
          field("stride", &Conv::stride, conv::write_member<&Conv::stride, true>),
          field("dilation", &Conv::dilation, conv::write_member<&Conv::dilation, true>),
          field("pad", &Conv::pad, conv::write_pad),
          field("output_pad", &Conv::output_pad, conv::write_member<&Conv::output_pad, true>),
          field("groups", &Conv::groups), field("flip", &Conv::flip),
          field("layout", &Conv::layout),
          field("x_strides", &Conv::x_strides, conv::write_member<&Conv::x_strides, false>),
          field("y_strides", &Conv::y_strides, conv::write_member<&Conv::y_strides, false>),
          field("w_layout", &Conv::w_layout), field("per_sample", &Conv::per_sample),
          field("algo", &Conv::algo), field("x_slope", &Conv::x_slope)),
      epilogue_fields<Conv>());

  static Names names();
  static Conv named(std::string_view name);
  /// Empty if there is no such operation.
  static std::string_view name_of(const Conv& op);

  static void validate(const Conv& op);
  static Conv normalize(Conv op);
  static OperandTable operands(const Conv& op);
  static EpilogueOutput epilogue_output(const Conv& op);
  static Plans plan(const Conv& op, const SharedFormula& formula, const Machine& machine);
  static std::vector<Conv> exemplars(const Conv& op, const Machine& machine);
  static std::unique_ptr<Plan> plan_generic(const Conv& op, const SharedFormula& formula,
                                            const Conv& exemplar, const Machine& machine);

  static std::vector<Varying> varying_axes(const Conv& op);
  static int64_t& extent(Conv& op, Varying axis);
  static ExtentSteps steps(const Conv& op, Varying axis);
  static std::unique_ptr<Plan> plan_varying(const RunTimeExtent& extent, const Resize<Conv>& resize,
                                            const Machine& machine);
};

}  // namespace shapejit
