#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "jit/nvrtc/tensor_map.hpp"

namespace shapejit::cuda {

/// All one-dimensional. A cluster's size is part of the compiled kernel.
struct LaunchShape {
  std::int64_t blocks;
  std::int64_t threads;
  std::int64_t shared_bytes;
  /// The kernel may start before the stream's previous one ends, and itself waits for that one
  /// (griddepcontrol.wait) before it touches an operand. Needs sm_90.
  bool starts_early = false;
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
  /// `compiler` is the compiler_version() that made the cubin.
  Function(int device, const std::string& cubin, std::string_view compiler, const char* entry,
           const LaunchShape& shape);
  /// The same code, which must allow for the shape's shared memory.
  Function(const Function& loaded, const LaunchShape& shape)
      : module_(loaded.module_), kernel_(loaded.kernel_), shape_(shape) {
    shape_.starts_early = loaded.shape_.starts_early;
  }

  /// Another entry point of the same cubin, which needs at most 48 KB of shared memory.
  Function sibling(const char* entry, const LaunchShape& shape) const;

  /// One of a launch's arguments: its bytes, or an operand that is passed as a tensor map of it.
  struct Argument {
    const void* value;
    const TensorMap* map = nullptr;
  };
  static constexpr std::size_t kMostArguments = 8;

  /// With the shape's grid. The driver reads as many arguments as the kernel has.
  void launch(std::span<const Argument> arguments, void* stream) const;

  using Extents = std::array<unsigned, 3>;
  /// For any kernel, which takes only its shared memory from the shape.
  void launch(Extents grid, Extents block, void** arguments, void* stream) const;

 private:
  /// In the current context.
  void queue(Extents grid, Extents block, void** arguments, void* stream) const;

  std::shared_ptr<const struct Module> module_;
  void* kernel_ = nullptr;  // A CUkernel.
  LaunchShape shape_;
};

}  // namespace shapejit::cuda
