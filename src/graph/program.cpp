#include "src/graph/program.hpp"

#include <algorithm>

namespace shapejit {

GraphProgram::GraphProgram(GraphSource source, Runtime runtime, const Target& target,
                           const GraphOptions& options, graph::Constants constants,
                           const graph::Planned& typical_plan, const std::vector<Kernel>& kernels)
    : source_(std::move(source)),
      runtime_(std::move(runtime)),
      target_(target),
      options_(options),
      constants_(std::move(constants)) {
  for (const Kernel& kernel : kernels) {
    const LoadedKernel::Pointer& loaded = LoadedKernel::of(kernel);
    if (loaded->request.varies()) varying_.emplace(loaded->request.layer().line, loaded);
  }
  for (const graph::Step& step : typical_plan.schedule.steps)
    typical_lines_.insert(step.problem.line());
  const int64_t typical = source_.typical.extent.value();
  if (target.is_cuda()) compile_generic_code(typical);
  interpolation_ = graph::Interpolation::around(typical, [&](int64_t own) { return plan(own); });
  if (!interpolation_) return;
  for (const std::size_t step :
       std::set(interpolation_->firsts().begin(), interpolation_->firsts().end())) {
    if (auto follower = follower_of(*interpolation_, step))
      followers_.emplace(step, std::move(*follower));
  }
}

std::shared_ptr<const LoadedGraph> GraphProgram::at(int64_t extent) {
  const std::string key = std::to_string(extent);
  if (auto known = extents_.follow(key)) return known;
  auto loaded = extents_.get_or_build(
      key, [&] { return std::make_shared<const LoadedGraph>(load_at(extent)); });
  extents_.add_shortcut(key, key);
  return loaded;
}

std::vector<GraphProgram::Serving> GraphProgram::servings_of(const Problem& problem) const {
  std::vector<Serving> servings;
  for (const auto& [layer, form] : graph::varying_forms_of(problem, target_)) {
    if (const auto found = varying_.find(layer); found != varying_.end())
      servings.push_back({found->second, form.typical_extent()});
  }
  return servings;
}

Kernel GraphProgram::kernel_of(const Problem& problem) const {
  for (const auto& [varying, extent] : servings_of(problem)) {
    if (auto sized = varying->at(extent))
      return LoadedKernel::handle(std::move(sized), Origin::memory);
  }
  if (typical_lines_.contains(problem.line())) return runtime_.compile(problem, target_);
  return runtime_.compile_generic(problem, target_);
}

std::vector<Kernel> GraphProgram::kernels_of(const graph::Planned& planned) const {
  const std::vector<graph::Step>& steps = planned.schedule.steps;
  return graph::compile_all(steps, [&](std::size_t i) { return kernel_of(steps[i].problem); });
}

/// So that the first calls with other extents find the generic code that they need.
void GraphProgram::compile_generic_code(int64_t typical) const {
  // Odd and even extents have accesses of different widths.
  for (const int64_t extent : {typical + 1, typical - 1, round_up(typical + 1, 8)}) {
    try {
      if (extent > 1) kernels_of(plan(extent));
    } catch (const InvalidProblem&) {
      continue;
    }
  }
}

std::optional<GraphProgram::Follower> GraphProgram::follower_of(const graph::Interpolation& plans,
                                                                std::size_t step) const {
  const auto servings_at = [&](int64_t extent) {
    return servings_of(plans.problem_at(step, extent));
  };
  const graph::Extents witnesses = plans.witnesses();
  for (const Serving& first : servings_at(witnesses[0])) {
    for (const Serving& second : servings_at(witnesses[1])) {
      const int64_t slope = second.extent - first.extent;
      Follower follower{first.varying, slope, first.extent - slope * witnesses[0]};
      const auto follows = [&](int64_t extent) {
        return std::ranges::any_of(servings_at(extent), [&](const Serving& serving) {
          return serving.varying == follower.varying &&
                 serving.extent == slope * extent + follower.offset;
        });
      };
      if (std::ranges::all_of(witnesses, follows)) return follower;
    }
  }
  return std::nullopt;
}

LoadedGraph GraphProgram::load_at(int64_t extent) {
  // The typical extent has exact kernels, whatever is special about its plan.
  if (!interpolation_ || !interpolation_->covers(extent) || extent == source_.typical.extent) {
    const graph::Planned planned = plan(extent);
    return load(planned, kernels_of(planned), target_, constants_);
  }
  const graph::Interpolation& plans = *interpolation_;
  const auto kernel_at = [&](std::size_t step) {
    if (const auto found = followers_.find(step); found != followers_.end()) {
      const auto& [varying, slope, offset] = found->second;
      if (auto sized = varying->at(slope * extent + offset))
        return LoadedKernel::handle(std::move(sized), Origin::memory);
    }
    return kernel_of(plans.problem_at(step, extent));
  };
  // Each takes a fraction of a millisecond to emit. On a GPU none takes much longer than a thread
  // takes to start.
  const int threads = target_.is_cuda() ? 1 : 3;
  const graph::Planned planned = plans.places_at(extent);
  return load(planned,
              graph::compile_all(planned.schedule.steps, plans.firsts(), threads, kernel_at),
              target_, constants_);
}

}  // namespace shapejit
