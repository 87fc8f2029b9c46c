// Your own CUDA kernels, specialized and cached as the built-in ones are.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <variant>

#include "shapejit/export.hpp"
#include "shapejit/kernel.hpp"

namespace shapejit {

struct CudaTemplate {
  std::string source;  ///< C++17, which can include no header.
  std::string entry;   ///< An extern "C" __global__ function of it.
  /// Each is declared constexpr before the source; an integer as a long long.
  std::map<std::string, std::variant<bool, std::int64_t, float, double>> constants{};
  int shared_bytes = 0;  ///< Of dynamic shared memory.
};

struct Dim3 {
  constexpr Dim3(unsigned along_x = 1, unsigned along_y = 1, unsigned along_z = 1)
      : x(along_x), y(along_y), z(along_z) {}

  unsigned x, y, z;
};

struct LaunchOptions {
  Dim3 grid{};
  Dim3 block{};
  void* stream = nullptr;  ///< A CUstream or cudaStream_t.
};

/// A compiled CudaTemplate, which may be kept, shared and captured as a Kernel may.
class SHAPEJIT_API CudaKernel {
 public:
  /// Queues the kernel. Throws InvalidArgument unless the arguments have the number and the sizes
  /// of its parameters; they are copied as they are, and never converted.
  template <class... Arguments>
  void operator()(const LaunchOptions& options, const Arguments&... arguments) const {
    static_assert((std::is_trivially_copyable_v<Arguments> && ...));
    const std::array<const void*, sizeof...(Arguments)> pointers{&arguments...};
    launch(options, pointers.data(), {sizeof(Arguments)...});
  }

  Origin origin() const noexcept { return origin_; }

 private:
  friend struct LoadedTemplate;
  CudaKernel(std::shared_ptr<const struct LoadedTemplate> loaded, Origin origin)
      : loaded_(std::move(loaded)), origin_(origin) {}

  void launch(const LaunchOptions& options, const void* const* arguments,
              std::initializer_list<std::size_t> sizes) const;

  std::shared_ptr<const struct LoadedTemplate> loaded_;
  Origin origin_;
};

}  // namespace shapejit
