#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "jit/cache/entry.hpp"
#include "jit/cache/memory_cache.hpp"
#include "src/runtime/binder.hpp"
#include "src/runtime/request.hpp"
#include "src/runtime/settings.hpp"

namespace shapejit {

/// What the memory cache keeps.
struct Resident {
  std::size_t bytes() const { return charged_bytes; }

  std::size_t charged_bytes = 0;
};

/// What the handles of one kernel share. All that a call needs is worked out here, once.
struct LoadedKernel : Resident {
  using Pointer = std::shared_ptr<const LoadedKernel>;

  LoadedKernel(const Request& loaded, const Plan& plan, cache::Kind code_kind,
               std::unique_ptr<Executable> code, const Settings& settings);

  static Kernel handle(Pointer loaded, Origin origin) { return {std::move(loaded), origin}; }
  static const Pointer& of(const Kernel& handle) { return handle.loaded_; }

  /// For a problem with a run-time extent: the kernel of the exact one. Null if the extent is too
  /// large for the code. Throws InvalidProblem.
  Pointer at(int64_t extent) const;

  /// What such a kernel keeps of the extents that it has met.
  struct Sizes {
    static constexpr std::size_t kMostBytes = 2 << 20;

    Settings settings;
    cache::MemoryCache<LoadedKernel> kernels{kMostBytes};
  };

  Request request;
  Target target;
  std::string plan_name, algorithm;
  cache::Kind kind;
  std::unique_ptr<Executable> executable;
  Footprint footprint;
  CallRules rules;
  std::shared_ptr<Executor> executor;
  int threads;
  std::size_t scratch_stride;
  std::size_t workspace_size;
  std::unique_ptr<Sizes> sizes;  ///< Null unless the problem has a run-time extent.
  /// For a stand-in: the fork_generation() that asked for the specialized one, if any has.
  mutable std::atomic<std::int64_t> generation_that_asked = -1;
};

}  // namespace shapejit
