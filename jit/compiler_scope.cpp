#include "jit/compiler_scope.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "shapejit/error.hpp"

namespace shapejit {
namespace {

using namespace std::chrono_literals;

std::atomic<int> open_scopes = 0;
std::atomic<bool> exiting = false;

bool on_main_thread() {
  return gettid() == getpid();
}

/// exit() destroys its thread's thread_local variables before any static one. An atexit handler
/// would come too late for the statics that a compiler makes as it goes.
struct ExitGate {
  ~ExitGate() {
    if (!on_main_thread()) return;
    exiting = true;
    while (open_scopes > 0) std::this_thread::sleep_for(1ms);
  }
};

[[maybe_unused]] const int kInstalled = [] {
  thread_local const ExitGate gate;
  return pthread_atfork(nullptr, nullptr, [] { open_scopes = 0; });
}();

}  // namespace

CompilerScope::CompilerScope() {
  ++open_scopes;
  if (!exiting || on_main_thread()) return;
  --open_scopes;
  std::this_thread::sleep_for(5s);
  throw CompileError("", "the process is exiting");
}

CompilerScope::~CompilerScope() {
  --open_scopes;
}

}  // namespace shapejit
