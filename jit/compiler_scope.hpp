#pragma once

namespace shapejit {

/// Held while NVRTC or LLVM works. exit() waits for these scopes to end, since it would destroy the
/// compilers' static variables under them. So does fork(), whose child would find their locks held.
class CompilerScope {
 public:
  /// Once the process is exiting, other threads get no further: they wait to be ended with it, and
  /// throw CompileError if it seems to be waiting for them instead.
  CompilerScope();
  ~CompilerScope();
  CompilerScope(const CompilerScope&) = delete;
  CompilerScope& operator=(const CompilerScope&) = delete;

  /// Says that an exiting process waits for this thread, which should then throw at once.
  static void mark_thread_as_awaited();

  /// Waits for the open scopes, and keeps new ones waiting until resume_all().
  static void pause_all();
  static void resume_all(bool in_forked_child);
};

}  // namespace shapejit
