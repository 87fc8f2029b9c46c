#include "jit/compiler_scope.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "shapejit/error.hpp"

// glibc's own list of a thread's destructors. A libstdc++ that was built for older systems, as the
// wheel's is, has those of thread_local variables run by atexit instead.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __cxa_thread_atexit_impl(void (*run)(void*), void* argument,
                                        void* in_library) noexcept;

namespace shapejit {
namespace {

using namespace std::chrono_literals;

std::atomic<int> busy_threads = 0;
std::atomic<int> pauses = 0;
std::atomic<bool> exiting = false;
thread_local int depth = 0;
thread_local bool is_awaited = false;

bool on_main_thread() {
  return syscall(SYS_gettid) == getpid();
}

void wait_for_other_threads() {
  while (busy_threads > (depth > 0 ? 1 : 0)) std::this_thread::sleep_for(1ms);
}

void close_gate(void* /*nothing*/) {
  if (!on_main_thread()) return;
  exiting = true;
  wait_for_other_threads();
}

/// exit() runs its thread's destructors before it destroys any static variable. An atexit handler
/// would come too late for the statics that a compiler makes as it goes.
[[maybe_unused]] const int kInstalled =
    __cxa_thread_atexit_impl(close_gate, nullptr, &busy_threads);

void enter() {
  for (++busy_threads; pauses > 0; ++busy_threads) {
    --busy_threads;
    std::this_thread::sleep_for(1ms);
  }
  if (!exiting || on_main_thread()) return;
  --busy_threads;
  if (!is_awaited) std::this_thread::sleep_for(5s);
  throw CompileError("", "the process is exiting");
}

}  // namespace

CompilerScope::CompilerScope() {
  if (depth == 0) enter();
  ++depth;
}

CompilerScope::~CompilerScope() {
  if (--depth == 0) --busy_threads;
}

void CompilerScope::mark_thread_as_awaited() {
  is_awaited = true;
}

void CompilerScope::pause_all() {
  ++pauses;
  wait_for_other_threads();
}

void CompilerScope::resume_all(bool in_forked_child) {
  if (!in_forked_child) {
    --pauses;
    return;
  }
  pauses = 0;
  busy_threads = depth > 0 ? 1 : 0;
}

}  // namespace shapejit
