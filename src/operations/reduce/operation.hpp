#pragma once

#include "src/operations/nest_operation.hpp"

namespace shapejit {

template <>
struct Operation<Reduce> : NestOperation<Reduce> {
  static constexpr std::string_view kName = "reduce";
  static constexpr auto kFields =
      std::tuple_cat(std::tuple(required_field("shape", &Reduce::shape, write_shape<Reduce>),
                                field("axes", &Reduce::axes), field("kind", &Reduce::kind)),
                     view_fields<Reduce>());

  static void validate(const Reduce& op);
  static Reduce normalize(Reduce op);
  static OperandTable operands(const Reduce& op);
  static NestProblem nest(const Reduce& op, const SharedFormula& formula, int64_t alignment);
};

}  // namespace shapejit
