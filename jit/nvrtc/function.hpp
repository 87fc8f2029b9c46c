#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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
  /// A kernel that uses TMA takes two descriptors after its first parameter.
  std::array<std::optional<TensorMap>, 2> maps{};
  /// A generic kernel takes these as its second parameter.
  std::vector<std::int64_t> given{};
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
  Function(const Function& loaded, LaunchShape shape)
      : module_(loaded.module_), shape_(std::move(shape)) {
    shape_.starts_early = loaded.shape_.starts_early;
  }

  /// `mapped` are the operands that the shape's tensor maps describe.
  void launch(void* first_parameter, std::array<const void*, 2> mapped, void* stream) const;

  using Extents = std::array<unsigned, 3>;
  /// For any kernel, which takes only its shared memory from the shape.
  void launch(Extents grid, Extents block, void** arguments, void* stream) const;

 private:
  /// In the current context.
  void queue(Extents grid, Extents block, void** arguments, void* stream) const;

  std::shared_ptr<const struct Module> module_;
  LaunchShape shape_;
};

}  // namespace shapejit::cuda
