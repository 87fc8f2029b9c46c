#include "src/runtime/openmp_executor.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>

#include "src/core/checks.hpp"

// Only glibc 2.32 and later have it.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming,readability-redundant-declaration)
extern "C" [[gnu::weak, gnu::visibility("default")]] char __libc_single_threaded;

namespace shapejit {
namespace {

constexpr int kMostThreads = 65536;

// In a forked child, the thread that forked may inherit a pool of OpenMP threads that no longer
// exist, and would wait for them forever. It works alone, unless the parent never had a second
// thread.
thread_local bool may_have_dead_pool = false;
thread_local bool parent_had_threads = false;
[[maybe_unused]] const int kForkHandler = pthread_atfork(
    [] { parent_had_threads = &__libc_single_threaded == nullptr || __libc_single_threaded == 0; },
    nullptr, [] { may_have_dead_pool = parent_had_threads; });

class OpenMpExecutor final : public Executor {
 public:
  explicit OpenMpExecutor(int threads)
      : threads_(threads), team_(std::min(threads, most_openmp_threads())) {}

  int threads() const override { return threads_; }

  void run(int count, Task task, const void* context) override {
    if (may_have_dead_pool) {
      for (int index = 0; index < count; ++index) task(context, index);
      return;
    }
    // Always the whole team: libgomp ends and restarts threads whenever its size changes.
#pragma omp parallel for schedule(static, 1) num_threads(team_)
    for (int index = 0; index < count; ++index) task(context, index);
  }

 private:
  int threads_;
  int team_;
};

}  // namespace

int most_openmp_threads() {
  return std::max(4 * omp_get_num_procs(), 64);
}

std::shared_ptr<Executor> make_openmp_executor(std::optional<int> threads) {
  require<InvalidArgument>(threads.value_or(1) <= kMostThreads, "threads",
                           "must be at most {}, got {}", kMostThreads, threads.value_or(1));
  return std::make_shared<OpenMpExecutor>(
      threads.value_or(std::min(omp_get_max_threads(), most_openmp_threads())));
}

}  // namespace shapejit
