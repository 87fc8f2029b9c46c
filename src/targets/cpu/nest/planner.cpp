#include "src/targets/cpu/nest/planner.hpp"

#include "src/targets/cpu/nest/columns.hpp"
#include "src/targets/cpu/nest/sampling.hpp"
#include "src/targets/cpu/streaming.hpp"

namespace shapejit::cpu {
namespace {

bool has_large_output(const NestProblem& problem) {
  return problem.nest.bytes_of(kViewOfY) >= kLeastStreamedBytes;
}

void add_loops_plans(const NestProblem& problem, Nest nest, x86::Isa isa, Plans& plans) {
  nest = simplified(nest, nest.kind == Nest::Kind::copy ? kViewOfY : kViewOfX);
  if (auto b = ColumnsBlocking::of(problem, nest, isa)) {
    plans.push_back(plan_of(*b));
    b->streams = has_large_output(problem) && b->may_stream();
    if (b->streams) plans.push_back(plan_of(*b));
  }
  // The lanes of a gather share one index.
  const auto may_have_lanes = [](const Loop& loop) { return loop.strides[kSideView] == 0; };
  if (std::ranges::none_of(nest.loops, may_have_lanes)) nest.loops.emplace_back();
  for (std::size_t lanes = 0; lanes < nest.loops.size(); ++lanes) {
    if (!may_have_lanes(nest.loops[lanes])) continue;
    LoopsBlocking b(problem, nest, lanes, isa);
    plans.push_back(plan_of(b));
    b.block.streams =
        has_large_output(problem) && may_stream(nest, nest.loops[lanes], b.vectors.lanes());
    if (b.block.streams) plans.push_back(plan_of(b));
  }
}

void add_sampling_plans(const NestProblem& problem, x86::Isa isa, Plans& plans) {
  for (const bool lanes_across : {false, true}) {
    SamplingBlocking b(problem, lanes_across, isa);
    if (!b.fits()) continue;
    plans.push_back(plan_of(b));
    b.streams = has_large_output(problem) && b.may_stream();
    if (b.streams) plans.push_back(plan_of(b));
  }
}

}  // namespace

Plans plan_nest(const NestProblem& problem, x86::Isa isa) {
  Plans plans;
  if (problem.nest.samples()) add_sampling_plans(problem, isa, plans);
  if (const auto nest = problem.nest.samples() ? as_reduction(problem.nest) : problem.nest)
    add_loops_plans(problem, *nest, isa, plans);
  return plans;
}

}  // namespace shapejit::cpu
