#pragma once

#include "src/runtime/loaded_kernel.hpp"

namespace shapejit {

/// A call with a run-time extent, as one of the exact problem's kernel.
class SizedCall {
 public:
  /// Throws InvalidArgument unless both the kernel and the options have such an extent.
  SizedCall(const LoadedKernel& varying, const CallOptions& options);

  const LoadedKernel& kernel() const { return *kernel_; }
  const CallOptions& options() const { return options_; }

 private:
  LoadedKernel::Pointer kernel_;
  CallOptions options_;
  Buffer larger_workspace_;
};

}  // namespace shapejit
