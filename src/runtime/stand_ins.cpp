// The kernels that serve a problem until its specialized one is ready.
#include "jit/cache/hash.hpp"
#include "src/runtime/runtime_state.hpp"

namespace shapejit {

std::optional<Kernel> RuntimeState::linked(const Subject& subject) {
  const auto known = memory.find(memory_key(subject, Slot::link));
  const std::string line =
      known ? static_cast<const Link&>(*known).line : builder.stored_link(subject);
  return line.empty() ? std::nullopt : ready({line, subject.machine});
}

std::optional<Kernel> RuntimeState::sized(const Request& request) {
  if (!request.machine.is_cuda() || request.varies()) return std::nullopt;
  const std::string key = memory_key(request, Slot::sized);
  if (auto loaded = as_kernel(memory.find(key)))
    return LoadedKernel::handle(std::move(loaded), Origin::memory);
  const auto at = [&](const Kernel& varying, int64_t extent) -> std::optional<Kernel> {
    const auto loaded = LoadedKernel::of(varying)->at(extent);
    if (!loaded) return std::nullopt;
    return LoadedKernel::handle(as_kernel(memory.insert(key, loaded)), varying.origin());
  };
  for (const Problem& form : ProblemAccess::varying_forms(request.problem)) {
    if (const auto varying = linked(Request(form, request.machine).layer()))
      return at(*varying, form.typical_extent());
  }
  const auto varying = linked(request);
  return varying ? at(*varying, ProblemAccess::steps_of(varying->problem()).least) : std::nullopt;
}

std::optional<Kernel> RuntimeState::stand_in(const Request& request) {
  const Stopwatch watch;
  auto kernel = sized(request);
  if (!kernel) return generic(request);
  reporter.report(Event::Kind::generic, request, watch.seconds(), kernel->plan());
  record(request);
  return kernel;
}

std::optional<Kernel> RuntimeState::generic(const Request& request) {
  const Stopwatch watch;
  const auto served = [&](Kernel kernel) {
    reporter.report(Event::Kind::generic, request, watch.seconds(), kernel.plan());
    return kernel;
  };
  if (auto loaded = as_kernel(memory.find(memory_key(request, Slot::generic))))
    return served(LoadedKernel::handle(std::move(loaded), Origin::memory));
  for (const Request& exemplar : request.exemplars()) {
    const auto plan = request.generic_plan(exemplar);
    if (!plan) continue;
    record(request);
    return served(shared(request, Slot::generic, [&] {
      if (!plan->needs_compiler()) return builder.generic(request, *plan, nullptr);
      const Kernel code = generic_code(request, exemplar);
      return builder.generic(request, *plan, &code);
    }));
  }
  return std::nullopt;
}

std::optional<Kernel> RuntimeState::generic_like_first(const Request& request) {
  const auto plan = request.own_generic_plan();
  if (!plan) return std::nullopt;
  const Subject source{request.machine, std::to_string(cache::hash64(plan->generic_source()))};
  const auto link = memory.get_or_build(memory_key(source, Slot::link),
                                        [&] { return std::make_shared<Link>(request.line); });
  const Request first(static_cast<const Link&>(*link).line, request.machine);
  if (first.own_generic_plan()->generic_source() != plan->generic_source()) return std::nullopt;
  return shared(request, Slot::generic, [&] {
    const Kernel code = generic_code(request, first);
    return builder.generic(request, *plan, &code);
  });
}

Kernel RuntimeState::generic_code(const Request& request, const Request& exemplar) {
  try {
    return shared(exemplar, Slot::generic_code, [&] { return builder.generic_code(exemplar); });
  } catch (const CacheMiss& miss) {
    throw CacheMiss(request.line, miss.target());
  }
}

void RuntimeState::specialize_later(const Request& request, const Kernel& standing_in) {
  std::atomic<std::int64_t>& asked = LoadedKernel::of(standing_in)->generation_that_asked;
  if (asked.exchange(fork_generation()) == fork_generation()) return;
  const bool queued = background.offer([this, request, standing_in] {
    try {
      specialized(request);
      memory.replace(memory_key(request, Slot::generic), nullptr);
      // A kernel with a run-time extent keeps it, and may offer it again after an eviction.
      LoadedKernel::of(standing_in)->generation_that_asked = -1;
    } catch (...) {  // NOLINT(bugprone-empty-catch): it has been reported, and no caller waits.
    }
  });
  if (!queued) asked = -1;
}

}  // namespace shapejit
