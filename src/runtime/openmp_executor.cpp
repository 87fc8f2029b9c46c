#include "src/runtime/openmp_executor.hpp"

#include <omp.h>
#include <pthread.h>

namespace shapejit {
namespace {

// A forked child inherits libgomp's pool but not its threads, and would wait for them forever.
bool forked = false;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

class OpenMpExecutor final : public Executor {
 public:
  explicit OpenMpExecutor(int threads) : threads_(threads) {}

  int threads() const override { return threads_; }

  void run(int count, Task task, const void* context) override {
    if (forked) {
      for (int index = 0; index < count; ++index) task(context, index);
      return;
    }
    // Always the whole team: libgomp ends and restarts threads whenever its size changes.
#pragma omp parallel for schedule(static, 1) num_threads(threads_)
    for (int index = 0; index < count; ++index) task(context, index);
  }

 private:
  int threads_;
};

}  // namespace

std::shared_ptr<Executor> make_openmp_executor(std::optional<int> threads) {
  return std::make_shared<OpenMpExecutor>(threads.value_or(omp_get_max_threads()));
}

}  // namespace shapejit
