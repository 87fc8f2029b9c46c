// The members of Problem that deal with a run-time extent.
#include <algorithm>

#include "src/runtime/problem_access.hpp"

namespace shapejit {
namespace {

std::vector<Varying> axes_of(const Problem& problem) {
  return ProblemAccess::visit(problem, []<class Op>(const Op& op) -> std::vector<Varying> {
    if constexpr (MayVary<Op>) return Operation<Op>::varying_axes(op);
    return {};
  });
}

template <class Op>
Op with_extent(Op op, [[maybe_unused]] Varying axis, [[maybe_unused]] int64_t extent) {
  if constexpr (MayVary<Op>) Operation<Op>::extent(op, axis) = extent;
  return op;
}

/// Why none of its extents can vary; empty if one can.
std::string_view obstacle_of(const Problem& problem) {
  if (axes_of(problem).empty()) return "this problem has no extent that can be left to the call";
  const OperandTable table = problem.operands();
  if (std::ranges::any_of(table, is_empty))
    return "an extent is 0; give a typical value to plan for";
  return table.front().is_packed ? "a packed a has one m; use prepack=b" : "";
}

}  // namespace

Problem Problem::varying(std::string_view extent) const {
  Problem problem = *this;
  read_value({"vary", std::string(extent.empty() ? "none" : extent)}, problem.varying_);
  if (problem.varying_ == Varying::none) return problem;
  const std::string_view obstacle = obstacle_of(*this);
  require(obstacle.empty(), "vary", "{}", obstacle);
  std::vector<std::string> names;
  for (const Varying axis : axes_of(*this)) names.push_back(to_text(axis));
  require(std::ranges::count(names, problem.varying_extent()) > 0, "vary", "expected {}, got {}",
          fmt::join(names, " or "), in_quotes(extent));
  return problem;
}

std::string_view Problem::varying_extent() const noexcept {
  return varying_ == Varying::none ? "" : names_of(varying_)[static_cast<std::size_t>(varying_)];
}

std::int64_t Problem::typical_extent() const {
  return ProblemAccess::visit(*this, [&]<class Op>(const Op& given) -> int64_t {
    if constexpr (MayVary<Op>) {
      Op op = given;
      if (varying_ != Varying::none) return Operation<Op>::extent(op, varying_);
    }
    return 0;
  });
}

Problem Problem::at(std::int64_t extent) const {
  require(varying_ != Varying::none, "vary", "is missing, so the problem has no run-time extent");
  return ProblemAccess::visit(*this, [&]<class Op>(const Op& op) {
    Operation<Op>::validate(with_extent(op, varying_, extent));
    return ProblemAccess::resized(*this, extent);
  });
}

Problem ProblemAccess::resized(const Problem& problem, int64_t extent) {
  Problem exact = visit(problem, [&]<class Op>(const Op& op) {
    return with_struct(problem, with_extent(op, problem.varying_, extent));
  });
  exact.varying_ = Varying::none;
  const SharedFormula& formula = problem.formula_;
  return formula ? exact.with_epilogue(formula->text, formula->declarations) : exact;
}

ExtentSteps ProblemAccess::steps_of(const Problem& problem) {
  return visit(problem, [&]<class Op>(const Op& op) -> ExtentSteps {
    if constexpr (MayVary<Op>) return Operation<Op>::steps(op, problem.varying_);
    return {};
  });
}

std::vector<Problem> ProblemAccess::varying_forms(const Problem& problem) {
  std::vector<Problem> forms;
  if (problem.varying_ != Varying::none || !obstacle_of(problem).empty()) return forms;
  for (const Varying axis : axes_of(problem)) forms.emplace_back(problem).varying_ = axis;
  return forms;
}

}  // namespace shapejit
