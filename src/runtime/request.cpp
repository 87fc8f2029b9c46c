#include "src/runtime/request.hpp"

#include <algorithm>
#include <map>
#include <ranges>

#include "src/runtime/problem_access.hpp"
#include "src/runtime/varying_plans.hpp"

namespace shapejit {
namespace {

/// The plan of every problem whose output is empty.
class NothingToDo final : public Plan, public Executable {
 public:
  std::string algorithm() const override { return "nothing"; }
  std::string parameters() const override { return {}; }
  double estimated_seconds() const override { return 0; }
  std::string reason() const override { return "the output is empty"; }
  std::unique_ptr<Executable> load(const Code& /*code*/, Listings* /*listings*/) const override {
    return std::make_unique<NothingToDo>();
  }
  Footprint footprint() const override { return {}; }
  void run(const Call& /*call*/) const override {}
};

Problem normalized_for(const Problem& problem, const Machine& machine) {
  const Problem normal = problem.normalized();
  return ProblemAccess::visit(normal, [&](auto op) {
    if (op.align == default_alignment(op.dtype, machine)) op.align.reset();
    return ProblemAccess::with_struct(normal, op);
  });
}

}  // namespace

Request::Request(const Problem& given, Machine resolved)
    : Subject{std::move(resolved), {}},
      problem(normalized_for(given, machine)),
      operands(problem.operands()) {
  line = problem.line();
}

Plans Request::plans() const {
  if (varies()) return varying_plans(*this);
  if (has_output()) {
    return ProblemAccess::visit(problem, [&]<class Op>(const Op& op) {
      return Operation<Op>::plan(op, ProblemAccess::formula_of(problem), machine);
    });
  }
  Plans only;
  only.push_back(std::make_unique<NothingToDo>());
  return only;
}

Plans Request::ranked_plans() const {
  Plans candidates = plans();
  std::multimap<double, std::unique_ptr<Plan>> by_time;
  for (auto& plan : candidates) {
    const double seconds = plan->estimated_seconds();
    by_time.emplace(seconds, std::move(plan));
  }
  std::ranges::move(by_time | std::views::values, candidates.begin());
  return candidates;
}

std::vector<Request> Request::exemplars() const {
  std::vector<Request> requests;
  if (!has_output()) return requests;
  ProblemAccess::visit(problem, [&]<class Op>(const Op& op) {
    for (const Op& exemplar : Operation<Op>::exemplars(op, machine))
      requests.emplace_back(exemplar, machine);
  });
  return requests;
}

std::unique_ptr<Plan> Request::generic_plan(const Request& exemplar) const {
  if (varies()) return varying_generic_plan(*this, exemplar);
  return ProblemAccess::visit(problem, [&]<class Op>(const Op& op) {
    return Operation<Op>::plan_generic(op, ProblemAccess::formula_of(problem),
                                       *exemplar.problem.as<Op>(), machine);
  });
}

std::unique_ptr<Plan> Request::own_generic_plan() const {
  const bool is_nest = ProblemAccess::visit(
      problem, []<class Op>(const Op&) { return requires { &Operation<Op>::nest; }; });
  return is_nest && has_output() && !varies() ? generic_plan(*this) : nullptr;
}

std::string Request::symbol(bool generic) const {
  std::string name = (generic ? "shapejit_generic_" : "shapejit_") + line;
  // An expression is long, and its user's text.
  constexpr std::string_view kExpression = " epilogue";
  if (const std::size_t found = name.find(kExpression); found != std::string::npos)
    name.resize(found + kExpression.size());
  std::erase(name, '=');
  std::ranges::replace_if(
      name, [](char c) { return (c < 'a' || c > 'z') && (c < '0' || c > '9'); }, '_');
  return name;
}

Subject Request::layer() const {
  const int64_t least = ProblemAccess::steps_of(problem).least;
  return {machine, problem.at(least).varying(problem.varying_extent()).line()};
}

std::vector<Subject> Request::linked_subjects() const {
  if (!varies() || !machine.is_cuda()) return {};
  return {layer(), {machine, at(ProblemAccess::steps_of(problem).least).line}};
}

bool Request::has_output() const {
  return std::ranges::any_of(operands, [](const OperandInfo& operand) {
    return operand.role == Role::output && !is_empty(operand);
  });
}

std::int64_t Request::alignment() const {
  return ProblemAccess::visit(problem, [&](const auto& op) { return alignment_of(op, machine); });
}

const Plan* find_plan(const Plans& candidates, std::string_view name) {
  const auto found = std::ranges::find(candidates, name, &Plan::name);
  return found == candidates.end() ? nullptr : found->get();
}

}  // namespace shapejit
