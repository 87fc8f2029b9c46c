#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shapejit/cuda_template.hpp"
#include "shapejit/events.hpp"
#include "shapejit/executor.hpp"
#include "shapejit/export.hpp"
#include "shapejit/kernel.hpp"
#include "shapejit/problem.hpp"
#include "shapejit/target.hpp"

namespace shapejit {

enum class OnMiss : std::uint8_t { compile, fail };

/// An option left unset comes from its environment variable, or else has the default shown.
struct RuntimeOptions {
  /// SHAPEJIT_CACHE_DIR; shapejit/ in the XDG cache folder. An empty path means no disk cache.
  std::optional<std::filesystem::path> cache_dir{};
  /// SHAPEJIT_CACHE_PATH, separated by colons; none. Caches that are searched next, never written.
  std::optional<std::vector<std::filesystem::path>> cache_path{};
  /// SHAPEJIT_TRUST_SHARED_CACHE; false. Runs code from a cache that any user may write.
  std::optional<bool> trust_shared_cache{};
  /// SHAPEJIT_MEMORY_LIMIT; 256 MB. Bytes of kernels that the memory cache keeps alive.
  std::optional<std::size_t> memory_limit{};
  /// SHAPEJIT_DISK_LIMIT; 2 GB. Bytes of kernels in `cache_dir`.
  std::optional<std::uint64_t> disk_limit{};
  /// SHAPEJIT_ON_MISS; compile. What compile() does when it would need a compiler.
  std::optional<OnMiss> on_miss{};
  /// SHAPEJIT_RECORD; none. A manifest that gets a line for each distinct problem.
  std::optional<std::filesystem::path> record{};
  /// SHAPEJIT_LOG; none. A file that gets a line for each event, or "stderr".
  std::optional<std::filesystem::path> log{};
  /// Called on the thread that did the work, a background one too, and so by several at once. It
  /// must not throw, or ask this Runtime for a kernel.
  std::function<void(const Event&)> on_event{};
  /// SHAPEJIT_PERF_MAP; false. Names CPU kernels for perf, in /tmp/perf-PID.map.
  std::optional<bool> perf_map{};
  /// SHAPEJIT_BACKGROUND_THREADS; 1. The most that compile for compile_async and compile_nowait.
  std::optional<int> background_threads{};
  /// Of CPU kernels. OpenMP's own default, which follows OMP_NUM_THREADS and the affinity mask.
  std::optional<int> threads{};
  /// Replaces OpenMP and `threads`.
  std::shared_ptr<Executor> executor{};
};

struct TuneOptions {
  int candidates = 16;  ///< How many of the planner's best are tried.
  double seconds = 30;  ///< The budget. What has begun is finished, and one plan is always tried.
};

/// Turns problems into kernels, and owns the cache. Thread-safe; copies share the cache. The last
/// copy to go waits for compile_async's work, and for any other compile that has begun.
class SHAPEJIT_API Runtime {
 public:
  explicit Runtime(const RuntimeOptions& options = {});

  /// The kernel from memory, from disk, or newly built. One for an architecture that this machine
  /// lacks is built all the same, and throws TargetUnavailable when called.
  Kernel compile(ProblemRef problem, const Target& target = {}) const;

  /// A kernel with one of the plans that plans() lists. It bypasses the cache, and `on_miss`.
  Kernel compile_plan(const Problem& problem, const Target& target, std::string_view plan) const;

  /// compile() on a background thread.
  std::future<Kernel> compile_async(const Problem& problem, const Target& target = {}) const;

  /// The specialized kernel, if it is cached. Otherwise a stand-in that runs the cached code of the
  /// same problem with a run-time extent, and else nothing. Builds nothing.
  std::optional<Kernel> find(ProblemRef problem, const Target& target = {}) const;

  /// The specialized kernel if that needs no compiler now. Otherwise find()'s stand-in or
  /// compile_generic(), while a background thread specializes the problem for later calls.
  Kernel compile_nowait(ProblemRef problem, const Target& target = {}) const;

  /// A slower kernel for the problem, whose code takes extents at run time. On CUDA that code is
  /// compiled once for all problems of one operation, type and layout; on the CPU it is built in.
  /// That of a layer between products also depends on its expression and on which axes adjoin.
  /// CPU convolutions and products need no compiler, and so get their specialized kernel.
  Kernel compile_generic(const Problem& problem, const Target& target = {}) const;

  /// Makes sure that later processes need no compiler for this problem, and loads nothing.
  /// Returns compiled, disk or emitted; throws CacheError if the code could not be stored.
  Origin prewarm(const Problem& problem, const Target& target = {}) const;

  /// Likewise for compile_generic(), of this problem and all of its operation, type and layout.
  Origin prewarm_generic(const Problem& problem, const Target& target = {}) const;

  /// Times the planner's best candidates on this machine, with operands of its own, and returns the
  /// fastest whose result matches an f64 reference. That kernel takes the default's place in the
  /// cache, where later calls and processes find it, this one too. Throws CacheError if there is a
  /// disk cache and the winner could not be stored. A problem with a run-time extent is only
  /// compiled.
  Kernel tune(const Problem& problem, const Target& target = {},
              const TuneOptions& options = {}) const;

  /// compile() and prewarm() for your own CUDA source. A CompileError has the compiler's log.
  CudaKernel compile_template(const CudaTemplate& source, const Target& target = "cuda") const;
  Origin prewarm_template(const CudaTemplate& source, const Target& target = "cuda") const;

  Counters counters() const;

  /// Empty if there is no disk cache.
  const std::filesystem::path& cache_dir() const noexcept;

 private:
  std::shared_ptr<struct RuntimeState> state_;
};

struct PlanSummary {
  std::string name;          ///< As Kernel::plan() gives it.
  double estimated_seconds;  ///< By the cost model; on the CPU, for one thread.
  std::string reason;        ///< The figures behind the estimate.
  std::string algorithm{};   ///< As Kernel::algorithm() gives it.
};

/// The candidate plans, best first. Compiles nothing.
SHAPEJIT_API std::vector<PlanSummary> plans(const Problem& problem, const Target& target = {});

struct Listing {
  std::string file_name;
  std::string content;
};

/// Builds the best plan and returns its stages: source, PTX or LLVM IR, and machine code.
SHAPEJIT_API std::vector<Listing> listings(const Problem& problem, const Target& target = {});

SHAPEJIT_API std::string_view version() noexcept;

}  // namespace shapejit
