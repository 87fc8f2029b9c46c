#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "jit/nvrtc/tensor_map.hpp"

struct CUlib_st;
struct CUkern_st;

namespace shapejit::cuda {

/// All one-dimensional. A cluster's size is part of the compiled kernel.
struct LaunchShape {
  std::int64_t blocks;
  std::int64_t threads;
  std::int64_t shared_bytes;
  /// The kernel may start before the stream's previous one ends, and itself waits for that one
  /// (griddepcontrol.wait) before it touches an operand. Needs sm_90.
  bool starts_early = false;
  /// A kernel that uses TMA takes two descriptors after its first parameter.
  std::array<std::optional<TensorMap>, 2> maps{};
};

/// While one lives, graphs captured on its thread are known to die before their kernels.
class ShortLivedGraphs {
 public:
  ShortLivedGraphs() { ++scopes_; }
  ~ShortLivedGraphs() { --scopes_; }
  ShortLivedGraphs(const ShortLivedGraphs&) = delete;
  ShortLivedGraphs& operator=(const ShortLivedGraphs&) = delete;

  static bool are_promised() { return scopes_ > 0; }

 private:
  static inline thread_local int scopes_ = 0;
};

/// A cubin's entry point. The driver loads it into each context of the device that launches it.
class Function {
 public:
  Function(int device, const std::string& cubin, const char* entry, const LaunchShape& shape);
  ~Function();
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;

  /// `mapped` are the operands that the shape's tensor maps describe.
  void launch(void* first_parameter, std::array<const void*, 2> mapped, void* stream) const;

 private:
  int device_;
  LaunchShape shape_;
  CUlib_st* library_ = nullptr;
  CUkern_st* kernel_ = nullptr;
  /// A graph may replay the kernel after its last handle is gone, so it is never unloaded.
  mutable std::atomic<bool> captured_ = false;
};

}  // namespace shapejit::cuda
