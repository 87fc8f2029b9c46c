#include "shapejit/runtime.hpp"

#include "jit/background.hpp"
#include "jit/cache/memory_cache.hpp"
#include "src/core/checks.hpp"
#include "src/runtime/build_identity.hpp"
#include "src/runtime/builder.hpp"
#include "src/runtime/recorder.hpp"
#include "src/runtime/spelling.hpp"
#include "src/runtime/user_template.hpp"

namespace shapejit {
namespace {

/// A shape that finds this many ahead of it is offered again at its next use.
constexpr std::size_t kMostWaitingShapes = 1024;

/// What the memory cache may hold for a problem.
enum class Slot : char {
  specialized = 's',
  generic = 'g',
  generic_code = 'c',
  sized = 'z',    ///< The code of a problem with a run-time extent, at this one's.
  typical = 'y',  ///< Of a Request::layer().
};

/// Leads to the kernel of a layer, as cache::Kind::typical does on disk.
struct Typical : Resident {
  explicit Typical(int64_t value) : Resident{256}, extent(value) {}

  int64_t extent;
};

/// In memory, each device has its own kernel.
std::string memory_key(const Subject& located, Slot slot) {
  return fmt::format("{} {} {}", static_cast<char>(slot), located.machine.target().name(),
                     located.line);
}

/// Of a key from memory_key().
LoadedKernel::Pointer as_kernel(std::shared_ptr<const Resident> resident) {
  return std::static_pointer_cast<const LoadedKernel>(std::move(resident));
}

Request located(const ProblemRef& problem, const Target& target) {
  Request request(ProblemAccess::checked(problem), target);
  request.machine.locate();
  return request;
}

}  // namespace

struct RuntimeState {
  explicit RuntimeState(const RuntimeOptions& options)
      : settings(options),
        reporter(settings),
        recorder(settings.record),
        store(settings, reporter),
        builder(settings, reporter, store),
        memory(settings.memory_limit),
        background(settings.background_threads, kMostWaitingShapes) {}

  std::optional<Kernel> follow(std::string_view shortcut) {
    auto loaded = as_kernel(memory.follow(shortcut));
    if (!loaded) return std::nullopt;
    if (reporter.is_heard())
      reporter.tell(Event::Kind::memory_hit, loaded->request, 0, loaded->plan_name);
    return LoadedKernel::handle(std::move(loaded), Origin::memory);
  }

  /// A hit by the caller's own spelling, or else `slow_way` and a shortcut for the next time.
  template <class SlowWay>
  Kernel get(const ProblemRef& problem, const Target& target, const SlowWay& slow_way) {
    const Spelling spelling(problem, target);
    if (auto kernel = follow(spelling.bytes())) return std::move(*kernel);
    const Request request = located(problem, target);
    Kernel kernel = slow_way(request);
    add_shortcut(spelling.bytes(), request, Slot::specialized);
    return kernel;
  }

  void add_shortcut(std::string_view shortcut, const Request& request, Slot slot) {
    if (!shortcut.empty()) memory.add_shortcut(shortcut, memory_key(request, slot));
  }

  /// The slot's kernel from memory, or else from `build`, which threads that ask at once share.
  template <class Build>
  Kernel shared(const Request& request, Slot slot, const Build& build) {
    Origin origin = Origin::memory;
    auto loaded = memory.get_or_build(memory_key(request, slot), [&] {
      const Kernel built = build();
      origin = built.origin();
      return LoadedKernel::of(built);
    });
    return LoadedKernel::handle(as_kernel(std::move(loaded)), origin);
  }

  Kernel specialized(const Request& request) {
    Kernel kernel = shared(request, Slot::specialized, [&] {
      try {
        Kernel built = builder.specialized(request);
        welcome(request);
        return built;
      } catch (const CacheMiss&) {
        record(request);
        throw;
      }
    });
    if (kernel.origin() == Origin::memory)
      reporter.report(Event::Kind::memory_hit, request, 0, kernel.plan());
    return kernel;
  }

  /// The specialized kernel, if that takes no compiler and no waiting for another thread.
  std::optional<Kernel> ready(const Request& request) {
    const std::string key = memory_key(request, Slot::specialized);
    if (auto loaded = as_kernel(memory.find(key))) {
      reporter.report(Event::Kind::memory_hit, request, 0, loaded->plan_name);
      return LoadedKernel::handle(std::move(loaded), Origin::memory);
    }
    const auto stored = builder.stored(request);
    if (!stored) return std::nullopt;
    welcome(request);
    return LoadedKernel::handle(as_kernel(memory.insert(key, LoadedKernel::of(*stored))),
                                stored->origin());
  }

  /// The cached kernel of the same problem with a run-time extent, whatever its typical value.
  std::optional<Kernel> ready_layer(const Request& varying) {
    const Subject layer = varying.layer();
    const auto known = memory.find(memory_key(layer, Slot::typical));
    const std::optional<int64_t> typical =
        known ? static_cast<const Typical&>(*known).extent : builder.stored_typical(layer);
    if (!typical) return std::nullopt;
    return ready({varying.problem.at(*typical).varying(varying.problem.varies()), varying.machine});
  }

  /// Such a kernel at this problem's extent. CPU kernels have no need of it.
  std::optional<Kernel> sized(const Request& request) {
    if (!request.machine.is_cuda()) return std::nullopt;
    const std::string key = memory_key(request, Slot::sized);
    if (auto loaded = as_kernel(memory.find(key)))
      return LoadedKernel::handle(std::move(loaded), Origin::memory);
    for (const Problem& form : ProblemAccess::varying_forms(request.problem)) {
      const auto varying = ready_layer({form, request.machine});
      if (auto loaded = varying ? LoadedKernel::of(*varying)->at(form.typical_extent()) : nullptr)
        return LoadedKernel::handle(as_kernel(memory.insert(key, loaded)), varying->origin());
    }
    return std::nullopt;
  }

  std::optional<Kernel> stand_in(const Request& request) {
    const Stopwatch watch;
    auto kernel = sized(request);
    if (!kernel) return generic(request);
    reporter.report(Event::Kind::generic, request, watch.seconds(), kernel->plan());
    record(request);
    return kernel;
  }

  /// Empty if the problem has no generic kernel.
  std::optional<Kernel> generic(const Request& request) {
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

  Kernel generic_code(const Request& request, const Request& exemplar) {
    try {
      return shared(exemplar, Slot::generic_code, [&] { return builder.generic_code(exemplar); });
    } catch (const CacheMiss& miss) {
      throw CacheMiss(request.line, miss.target());
    }
  }

  /// Tries once for as long as the stand-in is cached, so that a failure is not repeated.
  void specialize_later(const Request& request, const Kernel& standing_in) {
    std::atomic<std::int64_t>& asked = LoadedKernel::of(standing_in)->generation_that_asked;
    if (asked.exchange(fork_generation()) == fork_generation()) return;
    const bool queued = background.offer([this, request] {
      try {
        specialized(request);
        memory.replace(memory_key(request, Slot::generic), nullptr);
      } catch (...) {  // NOLINT(bugprone-empty-catch): it has been reported, and no caller waits.
      }
    });
    if (!queued) asked = -1;
  }

  /// Of a specialized kernel that has just been loaded.
  void welcome(const Request& request) {
    record(request);
    if (request.varies())
      memory.replace(memory_key(request.layer(), Slot::typical),
                     std::make_shared<Typical>(request.problem.typical_extent()));
  }

  void record(const Request& request) {
    try {
      recorder.record(request.line);
    } catch (const std::system_error& error) {
      reporter.report(Event::Kind::failed, request, 0, error.what());
    }
  }

  Settings settings;
  Reporter reporter;
  Recorder recorder;
  CodeStore store;
  Builder builder;
  cache::MemoryCache<Resident> memory;
  Background background;  // Last, so that its jobs end before the rest goes.
};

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
  return kernel ? std::move(*kernel) : state_->specialized(request);
}

Kernel Runtime::tune(const Problem& problem, const Target& target,
                     const TuneOptions& options) const {
  const Request request = located(problem, target);
  request.machine.check_present();
  if (request.varies() && !cache_dir().empty()) prewarm(problem, target);
  if (!request.has_output() || request.varies()) return compile(problem, target);
  const std::string key = memory_key(request, Slot::specialized);
  // With no folder, memory is the only record of a tuning.
  if (auto loaded = as_kernel(state_->memory.find(key));
      loaded && loaded->kind == cache::Kind::tuned && cache_dir().empty())
    return LoadedKernel::handle(std::move(loaded), Origin::memory);

  std::exception_ptr store_failure;
  Kernel winner = state_->builder.tuned(request, options, store_failure);
  state_->memory.replace(key, LoadedKernel::of(winner));
  state_->record(request);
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
