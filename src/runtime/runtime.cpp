#include "shapejit/runtime.hpp"

#include "src/core/checks.hpp"
#include "src/runtime/build_identity.hpp"
#include "src/runtime/runtime_state.hpp"
#include "src/runtime/user_template.hpp"

namespace shapejit {

Runtime::Runtime(const RuntimeOptions& options) : state_(std::make_shared<RuntimeState>(options)) {}

Kernel Runtime::compile(ProblemRef problem, const Target& target) const {
  return state_->get(problem, target,
                     [&](const Request& request) { return state_->specialized(request); });
}

Kernel Runtime::compile_plan(const Problem& problem, const Target& target,
                             std::string_view plan) const {
  const Request request = located(problem, target);
  const Plans candidates = request.plans();
  const Plan* chosen = find_plan(candidates, plan);
  require<InvalidArgument>(chosen != nullptr, "plan", "{} is not among the problem's plans()",
                           in_quotes(plan));
  return state_->builder.with_plan(request, *chosen);
}

std::future<Kernel> Runtime::compile_async(const Problem& problem, const Target& target) const {
  const Request request = located(problem, target);
  const auto task = std::make_shared<std::packaged_task<Kernel()>>(
      [state = state_.get(), request] { return state->specialized(request); });
  std::future<Kernel> result = task->get_future();
  // A hit does not queue behind compiles. An eviction just now would make it wait for its own.
  if (state_->memory.find(memory_key(request, Slot::specialized))) {
    (*task)();
  } else {
    state_->background.submit([task] { (*task)(); });
  }
  return result;
}

std::optional<Kernel> Runtime::find(ProblemRef problem, const Target& target) const {
  const Spelling spelling(problem, target);
  if (auto kernel = state_->follow(spelling.bytes())) return kernel;
  const std::string of_stand_in = spelling.of_stand_in();
  if (auto kernel = state_->follow(of_stand_in)) return kernel;
  const Request request = located(problem, target);
  if (auto kernel = state_->ready(request)) {
    state_->add_shortcut(spelling.bytes(), request, Slot::specialized);
    return kernel;
  }
  auto kernel = state_->sized(request);
  state_->add_shortcut(of_stand_in, request, Slot::sized);
  return kernel;
}

Kernel Runtime::compile_nowait(ProblemRef problem, const Target& target) const {
  return state_->get(problem, target, [&](const Request& request) {
    if (auto kernel = state_->ready(request)) return std::move(*kernel);
    auto stand_in = state_->stand_in(request);
    if (!stand_in) return state_->specialized(request);
    state_->specialize_later(request, *stand_in);
    return std::move(*stand_in);
  });
}

Kernel Runtime::compile_generic(const Problem& problem, const Target& target) const {
  const Request request = located(problem, target);
  auto kernel = state_->generic(request);
  if (!kernel) kernel = state_->generic_like_first(request);
  return kernel ? std::move(*kernel) : state_->specialized(request);
}

Kernel Runtime::tune(const Problem& problem, const Target& target,
                     const TuneOptions& options) const {
  const Request request = located(problem, target);
  request.machine.check_present();
  if (request.varies() && !cache_dir().empty() && prewarm(problem, target) == Origin::compiled)
    return LoadedKernel::handle(LoadedKernel::of(compile(problem, target)), Origin::compiled);
  if (!request.has_output() || request.varies()) return compile(problem, target);
  const std::string key = memory_key(request, Slot::specialized);
  // With no folder, memory is the only record of a tuning.
  if (auto loaded = as_kernel(state_->memory.find(key));
      loaded && loaded->kind == cache::Kind::tuned && cache_dir().empty())
    return LoadedKernel::handle(std::move(loaded), Origin::memory);

  std::exception_ptr store_failure;
  Kernel winner = state_->builder.tuned(request, options, store_failure);
  state_->memory.replace(key, LoadedKernel::of(winner));
  state_->welcome(request);
  if (store_failure) std::rethrow_exception(store_failure);
  return winner;
}

Origin Runtime::prewarm(const Problem& problem, const Target& target) const {
  return state_->builder.prewarm(Request(problem, target));
}

Origin Runtime::prewarm_generic(const Problem& problem, const Target& target) const {
  return state_->builder.prewarm_generic(Request(problem, target));
}

CudaKernel Runtime::compile_template(const CudaTemplate& source, const Target& target) const {
  TemplateRequest request(source, target);
  request.machine.locate();
  const std::string key = fmt::format("t {} {} {} {}", request.machine.target().name(),
                                      request.shared_bytes, request.entry, request.text);
  Origin origin = Origin::memory;
  const auto loaded = state_->memory.get_or_build(
      key, [&] { return LoadedTemplate::build(request, state_->store, state_->reporter, origin); });
  if (origin == Origin::memory) state_->reporter.report(Event::Kind::memory_hit, request);
  return LoadedTemplate::handle(std::static_pointer_cast<const LoadedTemplate>(loaded), origin);
}

Origin Runtime::prewarm_template(const CudaTemplate& source, const Target& target) const {
  return LoadedTemplate::prewarm({source, target}, state_->store, state_->reporter);
}

Counters Runtime::counters() const {
  Counters counters = state_->reporter.counters();
  const auto usage = state_->memory.usage();
  counters.memory_hits += usage.shortcut_hits;
  counters.memory_evictions = usage.evictions;
  counters.memory_bytes = usage.bytes;
  return counters;
}

const std::filesystem::path& Runtime::cache_dir() const noexcept {
  return state_->settings.cache_dir;
}

std::vector<PlanSummary> plans(const Problem& problem, const Target& target) {
  std::vector<PlanSummary> summaries;
  for (const auto& plan : Request(problem, target).ranked_plans()) {
    summaries.push_back(
        {plan->name(), plan->estimated_seconds(), plan->reason(), plan->algorithm()});
  }
  return summaries;
}

std::vector<Listing> listings(const Problem& problem, const Target& target) {
  // An architecture has no device, so that loading touches none.
  const Request request(problem, target.architecture());
  const Plans candidates = request.ranked_plans();
  const Plan& best = *candidates.front();
  Listings files;
  best.load(best.compile(request.symbol(false), &files), &files);
  return files;
}

std::string_view version() noexcept {
  return kVersion;
}

}  // namespace shapejit
