#include "shapejit/runtime.hpp"

#include <system_error>

#include "jit/cache/disk_cache.hpp"
#include "jit/cache/memory_cache.hpp"
#include "src/core/checks.hpp"
#include "src/runtime/build_identity.hpp"
#include "src/runtime/loaded_kernel.hpp"
#include "src/runtime/settings.hpp"

namespace shapejit {
namespace {

cache::Key key_of(const Request& request) {
  return {request.problem.line(), request.machine.architecture.name(),
          std::string(kGeneratorFingerprint)};
}

struct Obtained {
  const Plan* plan;
  Code code;
  Origin origin;
  std::string store_failure{};
};

}  // namespace

struct RuntimeState {
  explicit RuntimeState(const RuntimeOptions& options)
      : settings(options),
        memory(settings.memory_limit),
        disk(settings.cache_dir, settings.trust_shared_cache) {}

  /// The code of a request, by the cheapest way short of the memory cache.
  Obtained obtain(const cache::Key& key, const Plans& candidates, OnMiss on_miss) const {
    const Plan& best = *candidates.front();
    if (!best.needs_compiler()) return {&best, {}, Origin::emitted};

    if (auto entry = disk.find(key)) {
      if (const Plan* stored = find_plan(candidates, entry->plan)) {
        return {stored, {entry->compiler, std::move(entry->objects)}, Origin::disk};
      }
    }
    return build(key, best, on_miss);
  }

  Obtained build(const cache::Key& key, const Plan& best, OnMiss on_miss) const {
    require<CacheMiss>(on_miss == OnMiss::compile, "",
                       "not in the cache, and compiling is off; prewarm this line for {}: {}",
                       key.target, key.problem);
    Obtained fresh{&best, best.compile(nullptr), Origin::compiled};
    try {
      disk.store({key, best.name(), fresh.code.compiler, fresh.code.objects});
    } catch (const CacheError& error) {
      fresh.store_failure = error.message();
    }
    return fresh;
  }

  std::shared_ptr<const LoadedKernel> load(const Request& request, const Plan& plan,
                                           const Code& code) const {
    return std::make_shared<LoadedKernel>(request, plan, code, settings.executor, settings.threads);
  }

  std::shared_ptr<const LoadedKernel> obtain_and_load(const Request& request, const cache::Key& key,
                                                      Origin& origin) const {
    const Plans candidates = request.ranked_plans();
    Obtained obtained = obtain(key, candidates, settings.on_miss);
    origin = obtained.origin;
    try {
      return load(request, *obtained.plan, obtained.code);
    } catch (const Error&) {
      // An intact entry may still be refused, as one from an NVRTC newer than the driver is.
      if (origin != Origin::disk || settings.on_miss == OnMiss::fail) throw;
    }
    obtained = build(key, *candidates.front(), OnMiss::compile);
    origin = obtained.origin;
    return load(request, *obtained.plan, obtained.code);
  }

  Settings settings;
  cache::MemoryCache<LoadedKernel> memory;
  cache::DiskCache disk;
};

Runtime::Runtime(const RuntimeOptions& options) : state_(std::make_shared<RuntimeState>(options)) {}

Kernel Runtime::compile(const Problem& problem, const Target& target) const {
  Request request(problem, target);
  request.machine.locate();
  const cache::Key key = key_of(request);
  Origin origin = Origin::memory;
  auto loaded = state_->memory.get_or_build(
      fmt::format("{} @{}", key.problem, request.machine.target().name()),
      [&] { return state_->obtain_and_load(request, key, origin); });
  return {std::move(loaded), origin};
}

Kernel Runtime::compile(const Problem& problem, const Target& target, std::string_view plan) const {
  Request request(problem, target);
  request.machine.locate();
  const Plans candidates = request.ranked_plans();
  const Plan* chosen = find_plan(candidates, plan);
  require<InvalidArgument>(chosen != nullptr, "plan", "{} is not among the problem's plans()",
                           quoted(plan));
  return {state_->load(request, *chosen, chosen->compile(nullptr)),
          chosen->needs_compiler() ? Origin::compiled : Origin::emitted};
}

Origin Runtime::prewarm(const Problem& problem, const Target& target) const {
  const Request request(problem, target);
  const Obtained obtained =
      state_->obtain(key_of(request), request.ranked_plans(), OnMiss::compile);
  if (!obtained.store_failure.empty()) throw CacheError("cache", obtained.store_failure);
  return obtained.origin;
}

const std::filesystem::path& Runtime::cache_dir() const noexcept {
  return state_->settings.cache_dir;
}

std::vector<PlanSummary> plans(const Problem& problem, const Target& target) {
  std::vector<PlanSummary> summaries;
  for (const auto& plan : Request(problem, target).ranked_plans()) {
    summaries.push_back({plan->name(), plan->estimated_seconds(), plan->reason()});
  }
  return summaries;
}

std::vector<Listing> listings(const Problem& problem, const Target& target) {
  // An architecture has no device, so that loading touches none.
  const Plans candidates = Request(problem, target.architecture()).ranked_plans();
  const Plan& best = *candidates.front();
  Listings stages;
  best.load(best.compile(&stages), &stages);
  return stages;
}

std::string_view version() noexcept {
  return kVersion;
}

}  // namespace shapejit
