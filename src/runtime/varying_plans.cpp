#include "src/runtime/varying_plans.hpp"

#include <algorithm>
#include <set>

#include "src/core/plan_per_extent.hpp"
#include "src/runtime/problem_access.hpp"

namespace shapejit {
namespace {

RunTimeExtent extent_of(const Problem& problem) {
  const auto is_valid = [&](int64_t extent) {
    try {
      problem.at(extent);
      return true;
    } catch (const InvalidProblem&) {
      return false;
    }
  };
  return {ProblemAccess::varying_of(problem), problem.typical_extent(),
          ProblemAccess::steps_of(problem), is_valid};
}

std::unique_ptr<Plan> plan_on_cuda(const Request& request, const RunTimeExtent& extent) {
  return ProblemAccess::visit(request.problem, [&]<class Op>(const Op&) -> std::unique_ptr<Plan> {
    if constexpr (MayVary<Op>) {
      const Resize<Op> resize = [problem = request.problem](int64_t value) {
        const Problem exact = ProblemAccess::resized(problem, value).normalized();
        return std::pair(*exact.as<Op>(), ProblemAccess::formula_of(exact));
      };
      return Operation<Op>::plan_varying(extent, resize, request.machine);
    }
    return nullptr;
  });
}

std::set<std::string> formats_at(const Request& request, int64_t extent) {
  std::set<std::string> formats;
  for (const auto& plan : request.at(extent).plans()) formats.insert(plan->packed_format());
  return formats;
}

/// One for each way to pack the weights that every probe has.
Plans plans_on_cpu(const Request& request, const RunTimeExtent& extent) {
  std::set<std::string> formats = formats_at(request, extent.typical);
  for (const auto& probe : extent.probes) {
    const std::set<std::string> there = formats_at(request, probe.extent);
    std::erase_if(formats, [&](const std::string& format) { return !there.contains(format); });
  }
  Plans plans;
  for (const std::string& format : formats) {
    plans.push_back(plan_per_extent(extent, [request, format](int64_t value) {
      Plans ranked = request.at(value).ranked_plans();
      const auto best = std::ranges::find(ranked, format, &Plan::packed_format);
      return best != ranked.end() ? std::move(*best) : nullptr;
    }));
  }
  return plans;
}

}  // namespace

Plans varying_plans(const Request& request) {
  const RunTimeExtent extent = extent_of(request.problem);
  Plans plans;
  if (!request.machine.is_cuda()) {
    plans = plans_on_cpu(request, extent);
  } else if (auto plan = plan_on_cuda(request, extent)) {
    plans.push_back(std::move(plan));
  }
  require<UnsupportedProblem>(!plans.empty(), "vary", "no code serves every {} up to {}",
                              request.problem.varying_extent(), extent.probes.back().extent);
  return plans;
}

std::unique_ptr<Plan> varying_generic_plan(const Request& request, const Request& exemplar) {
  const RunTimeExtent extent = extent_of(request.problem);
  const auto plan_at = [request, exemplar](int64_t value) {
    return request.at(value).generic_plan(exemplar);
  };
  const auto is_served = [&](const auto& probe) { return plan_at(probe.extent) != nullptr; };
  if (!std::ranges::all_of(extent.probes, is_served)) return nullptr;
  return plan_per_extent(extent, plan_at);
}

}  // namespace shapejit
