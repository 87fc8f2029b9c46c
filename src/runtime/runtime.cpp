#include "shapejit/runtime.hpp"

#include <optional>

#include "jit/cache/disk_cache.hpp"
#include "jit/cache/memory_cache.hpp"
#include "src/core/checks.hpp"
#include "src/runtime/build_identity.hpp"
#include "src/runtime/loaded_kernel.hpp"
#include "src/runtime/settings.hpp"
#include "src/tuner/tuner.hpp"

namespace shapejit {
namespace {

cache::Key key_of(const Request& request) {
  return {request.problem.line(), request.machine.architecture.name(),
          std::string(kGeneratorFingerprint)};
}

/// In memory, each device has its own kernel.
std::string memory_key_of(const Request& located, const cache::Key& key) {
  return fmt::format("{} @{}", key.problem, located.machine.target().name());
}

struct Obtained {
  static Obtained by_building(const Plan& plan) {
    return {&plan, plan.compile(nullptr),
            plan.needs_compiler() ? Origin::compiled : Origin::emitted};
  }

  const Plan* plan;
  Code code;
  Origin origin;
  bool tuned = false;
  std::string store_failure{};
};

}  // namespace

struct RuntimeState {
  explicit RuntimeState(const RuntimeOptions& options)
      : settings(options),
        memory(settings.memory_limit),
        disk(settings.cache_dir, settings.trust_shared_cache) {}

  std::optional<Obtained> find(const cache::Key& key, const Plans& candidates) const {
    auto entry = disk.find(key);
    if (!entry) return std::nullopt;
    const Plan* stored = find_plan(candidates, entry->plan);
    if (stored == nullptr) return std::nullopt;
    return Obtained{
        stored, {entry->compiler, std::move(entry->objects)}, Origin::disk, entry->tuned};
  }

  void store(const cache::Key& key, const Obtained& obtained) const {
    disk.store({key, obtained.plan->name(), obtained.code.compiler, obtained.code.objects,
                obtained.tuned});
  }

  /// The code of a request, by the cheapest way short of the memory cache.
  Obtained obtain(const cache::Key& key, const Plans& candidates, OnMiss on_miss) const {
    if (auto stored = find(key, candidates)) return std::move(*stored);
    return build(key, *candidates.front(), on_miss);
  }

  Obtained build(const cache::Key& key, const Plan& best, OnMiss on_miss) const {
    if (!best.needs_compiler()) return Obtained::by_building(best);
    require<CacheMiss>(on_miss == OnMiss::compile, "",
                       "not in the cache, and compiling is off; prewarm this line for {}: {}",
                       key.target, key.problem);
    Obtained fresh = Obtained::by_building(best);
    try {
      store(key, fresh);
    } catch (const CacheError& error) {
      fresh.store_failure = error.message();
    }
    return fresh;
  }

  std::shared_ptr<const LoadedKernel> load(const Request& request, const Obtained& obtained) const {
    return std::make_shared<LoadedKernel>(request, *obtained.plan, obtained.code, obtained.tuned,
                                          settings.executor, settings.threads);
  }

  std::shared_ptr<const LoadedKernel> obtain_and_load(const Request& request, const cache::Key& key,
                                                      Origin& origin) const {
    const Plans candidates = request.ranked_plans();
    Obtained obtained = obtain(key, candidates, settings.on_miss);
    origin = obtained.origin;
    try {
      return load(request, obtained);
    } catch (const Error&) {
      // An intact entry may still be refused, as one from an NVRTC newer than the driver is.
      if (origin != Origin::disk || settings.on_miss == OnMiss::fail) throw;
    }
    obtained = build(key, *candidates.front(), OnMiss::compile);
    origin = obtained.origin;
    return load(request, obtained);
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
      memory_key_of(request, key), [&] { return state_->obtain_and_load(request, key, origin); });
  return {std::move(loaded), origin};
}

Kernel Runtime::compile(const Problem& problem, const Target& target, std::string_view plan) const {
  Request request(problem, target);
  request.machine.locate();
  const Plans candidates = request.ranked_plans();
  const Plan* chosen = find_plan(candidates, plan);
  require<InvalidArgument>(chosen != nullptr, "plan", "{} is not among the problem's plans()",
                           quoted(plan));
  const Obtained built = Obtained::by_building(*chosen);
  return {state_->load(request, built), built.origin};
}

Kernel Runtime::tune(const Problem& problem, const Target& target,
                     const TuneOptions& options) const {
  Request request(problem, target);
  request.machine.locate();
  request.machine.check_present();
  if (!request.signature().writes_output) return compile(problem, target);
  const cache::Key key = key_of(request);
  const Plans candidates = request.ranked_plans();

  const auto adopt = [&](const Obtained& winner) -> Kernel {
    auto loaded = state_->load(request, winner);
    const std::string name = memory_key_of(request, key);
    const auto keep = [&] { return loaded; };
    // A build of the default that is under way must end first, or it would take the winner's place.
    state_->memory.get_or_build(name, keep);
    state_->memory.forget(name);
    state_->memory.get_or_build(name, keep);
    return {std::move(loaded), winner.origin};
  };

  if (const auto stored = state_->find(key, candidates); stored && stored->tuned) {
    try {
      return adopt(*stored);
    } catch (const Error&) {
      if (state_->settings.on_miss == OnMiss::fail) throw;
    }
  }
  const Built fastest = fastest_of(
      request.problem, request.machine.target(), candidates, options, [&](const Plan& plan) {
        const Obtained built = Obtained::by_building(plan);
        return Built{&plan, built.code, {state_->load(request, built), built.origin}};
      });
  const Obtained winner{fastest.plan, fastest.code, fastest.kernel.origin(), true};
  Kernel kernel = adopt(winner);
  if (!cache_dir().empty()) state_->store(key, winner);
  return kernel;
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
