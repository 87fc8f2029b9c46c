#pragma once

#include "src/operations/nest_operation.hpp"

namespace shapejit {

template <>
struct Operation<Elementwise> : NestOperation<Elementwise> {
  static constexpr std::string_view kName = "elementwise";
  static constexpr auto kFields = std::tuple_cat(
      std::tuple(required_field("shape", &Elementwise::shape, write_shape<Elementwise>)),
      view_fields<Elementwise>());

  static void validate(const Elementwise& op);
  static Elementwise normalize(const Elementwise& op);
  static OperandTable operands(const Elementwise& op);
  static NestProblem nest(const Elementwise& op, const SharedFormula& formula, int64_t alignment);
};

}  // namespace shapejit
