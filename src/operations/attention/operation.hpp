#pragma once

#include "src/core/operation.hpp"

namespace shapejit {

template <>
struct Operation<Attention> : WithoutGenericKernels<Attention> {
  static constexpr std::string_view kName = "attention";
  static constexpr auto kFields = std::tuple(
      field("batch", &Attention::batch), field("heads", &Attention::heads),
      field("kv_heads", &Attention::kv_heads), required_field("queries", &Attention::queries),
      field("keys", &Attention::keys), required_field("width", &Attention::width),
      field("scale", &Attention::scale), field("causal", &Attention::causal),
      field("mask", &Attention::mask), field("mask_axes", &Attention::mask_axes),
      field("mask_strides", &Attention::mask_strides), field("q_strides", &Attention::q_strides),
      field("k_strides", &Attention::k_strides), field("v_strides", &Attention::v_strides),
      field("y_strides", &Attention::y_strides), field("dtype", &Attention::dtype),
      field("align", &Attention::align));

  static void validate(const Attention& op);
  static Attention normalize(Attention op);
  static OperandTable operands(const Attention& op);
  static Plans plan(const Attention& op, const SharedFormula& formula, const Machine& machine);

  static std::vector<Varying> varying_axes(const Attention& op);
  static int64_t& extent(Attention& op, Varying axis);
  static ExtentSteps steps(const Attention& /*op*/, Varying /*axis*/) { return {}; }
  static std::unique_ptr<Plan> plan_varying(const RunTimeExtent& extent,
                                            const Resize<Attention>& resize,
                                            const Machine& machine);
};

}  // namespace shapejit
