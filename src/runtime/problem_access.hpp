#pragma once

#include <variant>
#include <vector>

#include "all_operations.hpp"
#include "shapejit/problem.hpp"

namespace shapejit {

/// The variant stays private, so that a new operation breaks no caller's std::visit.
struct ProblemAccess {
  using Variant = decltype(Problem::operation_);

  template <class Visitor>
  static auto visit(const Problem& problem, const Visitor& visitor) {
    return std::visit(visitor, problem.operation_);
  }

  static const SharedFormula& formula_of(const Problem& problem) { return problem.formula_; }

  static Varying varying_of(const Problem& problem) { return problem.varying_; }

  /// Another valid struct of the same operation, which must have the same output.
  template <class Op>
  static Problem with_struct(Problem problem, const Op& op) {
    problem.operation_ = op;
    return problem;
  }

  /// Problem::at(), with no check of the result.
  static Problem resized(const Problem& problem, int64_t extent);
  static ExtentSteps steps_of(const Problem& problem);
  /// The problem with each extent that it could leave to the call.
  static std::vector<Problem> varying_forms(const Problem& problem);

  /// Calls the visitor with the line, the Problem or the struct.
  template <class Visitor>
  static auto visit_given(const ProblemRef& problem, const Visitor& visitor) {
    return std::visit(
        [&]<class Given>(Given given) {
          if constexpr (std::is_pointer_v<Given>) {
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
    [&]<IsOperation... Ops>(const std::variant<Ops...>&) { (visitor(Ops{}), ...); }(Variant{});
  }
};

}  // namespace shapejit
