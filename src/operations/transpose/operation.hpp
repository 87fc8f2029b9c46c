#pragma once

#include "src/core/operation.hpp"

namespace shapejit {

template <>
struct Operation<Transpose> {
  static constexpr std::string_view kName = "transpose";
  static constexpr auto kFields =
      std::tuple(required_field("shape", &Transpose::shape, write_shape<Transpose>),
                 field("perm", &Transpose::perm), field("x_strides", &Transpose::x_strides),
                 field("y_strides", &Transpose::y_strides), field("from", &Transpose::from),
                 field("to", &Transpose::to), field("dtype", &Transpose::dtype),
                 field("align", &Transpose::align));

  static void validate(const Transpose& op);
  static Transpose normalize(Transpose op);
  static OperandTable operands(const Transpose& op);
  static Plans plan(const Transpose& op, const SharedFormula& formula, const Machine& machine);
  static std::vector<Transpose> exemplars(const Transpose& op, const Machine& machine);
  static std::unique_ptr<Plan> plan_generic(const Transpose& op, const SharedFormula& formula,
                                            const Transpose& exemplar, const Machine& machine);
};

}  // namespace shapejit
