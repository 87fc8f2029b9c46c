// What the copies of a Runtime share, and the ways to a kernel through its caches.
#pragma once

#include "jit/background.hpp"
#include "jit/cache/memory_cache.hpp"
#include "src/runtime/builder.hpp"
#include "src/runtime/recorder.hpp"
#include "src/runtime/spelling.hpp"

namespace shapejit {

/// A shape that finds this many ahead of it is offered again at its next use.
constexpr std::size_t kMostWaitingShapes = 1024;

/// What the memory cache may hold for a problem.
enum class Slot : char {
  specialized = 's',
  generic = 'g',
  generic_code = 'c',
  sized = 'z',  ///< The code of a problem with a run-time extent, at this one's.
  link = 'l',
};

/// As cache::Kind::link is on disk.
struct Link : Resident {
  explicit Link(const std::string& to) : Resident{256 + to.size()}, line(to) {}

  std::string line;
};

/// In memory, each device has its own kernel.
inline std::string memory_key(const Subject& located, Slot slot) {
  return fmt::format("{} {} {}", static_cast<char>(slot), located.machine.target().name(),
                     located.line);
}

/// Of a key from memory_key().
inline LoadedKernel::Pointer as_kernel(std::shared_ptr<const Resident> resident) {
  return std::static_pointer_cast<const LoadedKernel>(std::move(resident));
}

inline Request located(const ProblemRef& problem, const Target& target) {
  Request request(ProblemAccess::checked(problem), target);
  request.machine.locate();
  return request;
}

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

  // These are in stand_ins.cpp.

  /// The cached kernel with a run-time extent that the subject leads to.
  std::optional<Kernel> linked(const Subject& subject);
  /// Such a kernel at this problem's extent. CPU kernels have no need of it.
  std::optional<Kernel> sized(const Request& request);
  std::optional<Kernel> stand_in(const Request& request);
  /// Empty if the problem has no generic kernel.
  std::optional<Kernel> generic(const Request& request);
  /// For an operation that names no exemplars, the first problem with the same code is one.
  std::optional<Kernel> generic_like_first(const Request& request);
  Kernel generic_code(const Request& request, const Request& exemplar);
  /// Tries once for as long as the stand-in is cached, so that a failure is not repeated.
  void specialize_later(const Request& request, const Kernel& standing_in);

  /// Of a specialized kernel that has just been loaded.
  void welcome(const Request& request) {
    record(request);
    memory.replace(memory_key(request, Slot::sized), nullptr);
    for (const Subject& subject : request.linked_subjects())
      memory.replace(memory_key(subject, Slot::link), std::make_shared<Link>(request.line));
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

}  // namespace shapejit
