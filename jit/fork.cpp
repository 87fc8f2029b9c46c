#include "jit/fork.hpp"

#include <pthread.h>

#include <vector>

#include "jit/compiler_scope.hpp"

namespace shapejit {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<std::mutex*> oldest_first;
  unsigned generation = 0;
};

/// Never destroyed: a Runtime in a static variable leaves it at exit.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

void before_fork() {
  // First, since a compiler may need one of the mutexes to finish.
  CompilerScope::pause_all();
  registry().mutex.lock();
  for (std::mutex* mutex : registry().oldest_first) mutex->lock();
}

void after_fork(bool in_child) {
  if (in_child) ++registry().generation;
  for (std::mutex* mutex : registry().oldest_first) mutex->unlock();
  registry().mutex.unlock();
  CompilerScope::resume_all(in_child);
}

[[gnu::constructor]] void install_handlers() {
  registry();
  pthread_atfork(before_fork, [] { after_fork(false); }, [] { after_fork(true); });
}

}  // namespace

unsigned fork_generation() {
  return registry().generation;
}

ForkSafeMutex::ForkSafeMutex() {
  const std::scoped_lock guard(registry().mutex);
  registry().oldest_first.push_back(this);
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::scoped_lock guard(registry().mutex);
  std::erase(registry().oldest_first, this);
}

}  // namespace shapejit
