#pragma once

#include <variant>

#include "shapejit/problem.hpp"

namespace shapejit {

/// The variant stays private, so that a new operation breaks no caller's std::visit.
struct ProblemAccess {
  using Variant = decltype(Problem::operation_);

  template <class Visitor>
  static auto visit(const Problem& problem, const Visitor& visitor) {
    return std::visit(visitor, problem.operation_);
  }

  /// Calls the visitor with the line or the struct.
  template <class Visitor>
  static auto visit_given(const ProblemRef& problem, const Visitor& visitor) {
    return std::visit(
        [&]<class Given>(Given given) {
          if constexpr (std::is_same_v<Given, const Problem*>) {
            return visit(*given, visitor);
          } else if constexpr (std::is_pointer_v<Given>) {
            return visitor(*given);
          } else {
            return visitor(given);
          }
        },
        problem.given_);
  }

  /// Throws InvalidProblem.
  static Problem checked(const ProblemRef& problem) {
    return visit_given(problem, [](const auto& given) { return Problem(given); });
  }

  /// Calls the visitor with a default struct of each operation.
  template <class Visitor>
  static void for_each_operation(const Visitor& visitor) {
    [&]<class... Ops>(const std::variant<Ops...>&) { (visitor(Ops{}), ...); }(Variant{});
  }
};

}  // namespace shapejit
