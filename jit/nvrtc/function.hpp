#pragma once

#include <atomic>
#include <string>

struct CUlib_st;
struct CUkern_st;

namespace shapejit::cuda {

/// All one-dimensional. A cluster's size is part of the compiled kernel.
struct LaunchShape {
  unsigned blocks;
  unsigned threads;
  unsigned shared_bytes;
  /// The kernel may start before the stream's previous one ends, and itself waits for that one
  /// (griddepcontrol.wait) before it touches an operand. Needs sm_90.
  bool starts_early;
};

/// A cubin's entry point. The driver loads it into each context of the device that launches it.
class Function {
 public:
  Function(int device, const std::string& cubin, const char* entry, const LaunchShape& shape);
  ~Function();
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;

  /// `arguments` points to each of the kernel's parameters.
  void launch(void** arguments, void* stream) const;

 private:
  int device_;
  LaunchShape shape_;
  CUlib_st* library_ = nullptr;
  CUkern_st* kernel_ = nullptr;
  /// A graph may replay the kernel after its last handle is gone, so it is never unloaded.
  mutable std::atomic<bool> captured_ = false;
};

}  // namespace shapejit::cuda
