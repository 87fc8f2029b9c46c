#pragma once

#include "src/operations/nest_operation.hpp"

namespace shapejit {

template <>
struct Operation<Normalize> : NestOperation<Normalize> {
  static constexpr std::string_view kName = "normalize";
  static constexpr auto kFields =
      std::tuple_cat(std::tuple(required_field("shape", &Normalize::shape, write_shape<Normalize>),
                                field("axes", &Normalize::axes), field("kind", &Normalize::kind),
                                field("groups", &Normalize::groups), field("eps", &Normalize::eps)),
                     view_fields<Normalize>());

  static void validate(const Normalize& op);
  static Normalize normalize(Normalize op);
  static OperandTable operands(const Normalize& op);
  static NestProblem nest(const Normalize& op, const SharedFormula& formula, int64_t alignment);
  static std::vector<Varying> varying_axes(const Normalize& op);
};

}  // namespace shapejit
