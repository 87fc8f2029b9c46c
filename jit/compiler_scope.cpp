#include "jit/compiler_scope.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "shapejit/error.hpp"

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

/// exit() destroys its thread's thread_local variables before any static one. An atexit handler
/// would come too late for the statics that a compiler makes as it goes.
struct ExitGate {
  ~ExitGate() {
    if (!on_main_thread()) return;
    exiting = true;
    wait_for_other_threads();
  }
};

[[maybe_unused]] const bool kInstalled = []() noexcept {
  thread_local const ExitGate gate;
  return true;
}();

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
