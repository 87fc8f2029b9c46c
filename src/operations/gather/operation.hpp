#pragma once

#include "src/operations/nest_operation.hpp"

namespace shapejit {

template <>
struct Operation<Gather> : NestOperation<Gather> {
  static constexpr std::string_view kName = "gather";
  static constexpr auto kFields = std::tuple_cat(
      std::tuple(required_field("shape", &Gather::shape, write_shape<Gather>),
                 required_field("rows", &Gather::rows), required_field("width", &Gather::width),
                 field("index_dtype", &Gather::index_dtype)),
      view_fields<Gather>());

  static void validate(const Gather& op);
  static Gather normalize(const Gather& op);
  static OperandTable operands(const Gather& op);
  static NestProblem nest(const Gather& op, const SharedFormula& formula, int64_t alignment);
};

}  // namespace shapejit
