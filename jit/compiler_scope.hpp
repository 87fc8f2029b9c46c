#pragma once

namespace shapejit {

/// Held while NVRTC or LLVM works. A process that exits first waits for these scopes to end, since
/// it would otherwise destroy the compilers' static variables under them.
class CompilerScope {
 public:
  /// Once the process is exiting, other threads get no further: they wait to be ended with it, and
  /// throw CompileError if it seems to be waiting for them instead.
  CompilerScope();
  ~CompilerScope();
  CompilerScope(const CompilerScope&) = delete;
  CompilerScope& operator=(const CompilerScope&) = delete;
};

}  // namespace shapejit
