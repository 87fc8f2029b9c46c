#pragma once

#include "src/core/operation.hpp"

namespace shapejit {

template <>
struct Operation<Einsum> : WithoutGenericKernels<Einsum> {
  static constexpr std::string_view kName = "einsum";
  static constexpr auto kFields =
      std::tuple(required_field("indices", &Einsum::indices),
                 required_field("a", &Einsum::a, [](const Einsum& op) { return shape_text(op.a); }),
                 required_field("b", &Einsum::b, [](const Einsum& op) { return shape_text(op.b); }),
                 field("a_strides", &Einsum::a_strides), field("b_strides", &Einsum::b_strides),
                 field("c_strides", &Einsum::c_strides), field("dtype", &Einsum::dtype),
                 field("math", &Einsum::math), field("align", &Einsum::align));

  static void validate(const Einsum& op);
  static Einsum normalize(Einsum op);
  static OperandTable operands(const Einsum& op);
  static Plans plan(const Einsum& op, const SharedFormula& formula, const Machine& machine);
};

}  // namespace shapejit
