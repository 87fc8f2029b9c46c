#include "src/runtime/request.hpp"

#include <algorithm>
#include <map>
#include <ranges>

#include "src/runtime/problem_access.hpp"

namespace shapejit {
namespace {

/// The plan of every problem whose output is empty.
class NothingToDo final : public Plan, public Executable {
 public:
  std::string name() const override { return "nothing"; }
  double estimated_seconds() const override { return 0; }
  std::string reason() const override { return "the output is empty"; }
  std::unique_ptr<Executable> load(const Code& /*code*/, Listings* /*listings*/) const override {
    return std::make_unique<NothingToDo>();
  }
  Footprint footprint() const override { return {}; }
  void run(const Call& /*call*/) const override {}
};

Problem normalized_for(const Problem& problem, const Machine& machine) {
  return ProblemAccess::visit(problem, [&]<class Op>(const Op& given) {
    Op op = Operation<Op>::normalize(given);
    if (op.align == default_alignment(op.dtype, machine)) op.align.reset();
    return Problem(op);
  });
}

}  // namespace

Request::Request(const Problem& given, const Target& target)
    : machine(target), problem(normalized_for(given, machine)) {}

Plans Request::ranked_plans() const {
  Plans candidates;
  if (!signature().writes_output) {
    candidates.push_back(std::make_unique<NothingToDo>());
    return candidates;
  }
  candidates = ProblemAccess::visit(
      problem, [&]<class Op>(const Op& op) { return Operation<Op>::plan(op, machine); });
  std::multimap<double, std::unique_ptr<Plan>> by_time;
  for (auto& plan : candidates) {
    const double seconds = plan->estimated_seconds();
    by_time.emplace(seconds, std::move(plan));
  }
  std::ranges::move(by_time | std::views::values, candidates.begin());
  return candidates;
}

Signature Request::signature() const {
  return ProblemAccess::visit(problem,
                              []<class Op>(const Op& op) { return Operation<Op>::signature(op); });
}

std::int64_t Request::alignment() const {
  return ProblemAccess::visit(problem, [&](const auto& op) {
    return op.align.value_or(default_alignment(op.dtype, machine));
  });
}

const Plan* find_plan(const Plans& candidates, std::string_view name) {
  const auto found = std::ranges::find(candidates, name, &Plan::name);
  return found == candidates.end() ? nullptr : found->get();
}

}  // namespace shapejit
