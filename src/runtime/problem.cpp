#include "shapejit/problem.hpp"

#include "shapejit/error.hpp"
#include "src/core/operation.hpp"
#include "src/runtime/line.hpp"
#include "src/runtime/problem_access.hpp"

namespace shapejit {
namespace {

template <class Op>
Op validated(const Op& op) {
  Operation<Op>::validate(op);
  return op;
}

Problem parsed(std::string_view line) {
  std::vector<ManifestRow> rows;
  parse_line(line, {}, rows);
  if (rows.empty()) throw InvalidProblem("operation", "the line is empty");
  if (rows.size() > 1)
    throw InvalidProblem("", "a list of values makes several problems; use parse_manifest");
  return std::move(rows.front().problem);
}

}  // namespace

Problem::Problem(const Conv2d& conv) : operation_(validated(conv)) {}
Problem::Problem(const Gemm& gemm) : operation_(validated(gemm)) {}
Problem::Problem(const Local2d& local) : operation_(validated(local)) {}
Problem::Problem(const Local2dBackwardData& gradient) : operation_(validated(gradient)) {}
Problem::Problem(const Local2dBackwardWeights& gradient) : operation_(validated(gradient)) {}
Problem::Problem(const Transpose& transpose) : operation_(validated(transpose)) {}
Problem::Problem(std::string_view line) : Problem(parsed(line)) {}

std::string Problem::line() const {
  return print_line(*this);
}

Problem Problem::normalized() const {
  return ProblemAccess::visit(
      *this, []<class Op>(const Op& op) { return Problem(Operation<Op>::normalize(op)); });
}

}  // namespace shapejit
