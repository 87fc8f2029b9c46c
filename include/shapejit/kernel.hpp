#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "shapejit/buffer.hpp"
#include "shapejit/export.hpp"
#include "shapejit/problem.hpp"
#include "shapejit/target.hpp"

namespace shapejit {

/// Weights in the order a kernel reads them, in its target's memory. Copies share it, and only
/// Kernel::repack changes it.
class Packed {
 public:
  Packed() = default;
  std::size_t size() const noexcept { return buffer_.size(); }

 private:
  friend class Kernel;
  friend class Operand;
  Packed(Buffer buffer, std::uint64_t format) : buffer_(std::move(buffer)), format_(format) {}

  Buffer buffer_;
  std::uint64_t format_ = 0;
};

/// A plain pointer or a Packed, which it does not keep alive.
class Operand {
 public:
  Operand(const void* data = nullptr) noexcept : data_(data) {}
  Operand(const Packed& packed) noexcept : data_(packed.buffer_.data()), format_(packed.format_) {}
  Operand(const Packed&&) = delete;

 private:
  friend class Binder;
  const void* data_;
  std::uint64_t format_ = 0;
};

/// The run-time operands of an s8 or u8 problem, whose output is
///
///     value = act(x_scale * w_scale[k] * (sum + bias[k]) + r_scale * (residual - r_zero))
///     y = saturate(round_half_even(value / y_scale) + y_zero)
///
/// where `sum` is the exact sum of (x - x_zero) * w. An f32 output is `value`, and an s32 output
/// act(sum + bias[k] + residual).
struct Quantization {
  float x_scale = 1;
  std::int32_t x_zero = 0;
  const float* w_scale = nullptr;  ///< One for each output channel or column.
  float r_scale = 1;
  std::int32_t r_zero = 0;
  float y_scale = 1;
  std::int32_t y_zero = 0;
};

/// An operand by its name in Problem::operands(). If an expression's operand has the name of
/// another, it is the one meant. An empty name means the operand whose index is this one's in its
/// list.
struct NamedOperand {
  std::string name;
  Operand operand;
};

/// A gemm takes a, b and c; a gradient dy, w and dx, or x, dy and dw; any other operation x, w and
/// y. Operands with other names go in `named`.
struct SHAPEJIT_LAYOUT(2) Operands {
  const void* x = nullptr;
  const void* dy = nullptr;
  Operand w{};
  Operand a{};
  Operand b{};
  const void* bias = nullptr;
  const void* residual = nullptr;  ///< Laid out like the output, which it may be.
  void* y = nullptr;
  void* c = nullptr;
  void* dx = nullptr;
  void* dw = nullptr;
  Quantization quantization{};
  /// The operands of an expression, and any of those above.
  std::vector<NamedOperand> named{};
};

/// Scratch memory of the target, of any alignment and content, for one call at a time. A call on
/// CUDA that is given too little borrows its own.
struct Workspace {
  Workspace() = default;
  Workspace(void* memory, std::size_t bytes) noexcept : data(memory), size(bytes) {}
  Workspace(const Buffer& buffer) noexcept : data(buffer.data()), size(buffer.size()) {}
  Workspace(const Buffer&&) = delete;

  void* data = nullptr;
  std::size_t size = 0;
};

struct SHAPEJIT_LAYOUT(2) CallOptions {
  Workspace workspace{};
  void* stream = nullptr;  ///< A CUstream or cudaStream_t; unused on the CPU.
  /// For a problem with a run-time extent, and only for such a one: its value in this call.
  std::optional<std::int64_t> extent{};
};

/// A gemm kernel with no handle around it, and so with no checks.
using GemmFunction = void (*)(const void* a, const void* b, void* c);

/// Where a kernel's code came from.
enum class Origin : std::uint8_t {
  compiled,  ///< From NVRTC or LLVM, just now.
  memory,
  disk,
  emitted,  ///< x86 code that takes no compiler: written now, or built into the library.
};

/// The code for one problem on one target. Immutable, cheap to copy, callable from many threads,
/// and valid after eviction and after its Runtime is gone.
class SHAPEJIT_API Kernel {
 public:
  /// Runs the problem; on CUDA, queues it on the stream. Throws InvalidArgument, before anything
  /// is written, if an operand or the workspace does not suit the problem.
  void operator()(const Operands& operands, const CallOptions& options = {}) const;

  /// Packs a convolution's w, or the b of a gemm with prepack=b or ab. On CUDA, `weights` may be
  /// host or device memory and is read after the earlier work on `stream`. Returns when the copy is
  /// made.
  Packed pack(const void* weights, void* stream = nullptr) const;

  /// Likewise, the a of a gemm with prepack=a or ab.
  Packed pack_a(const void* a, void* stream = nullptr) const;

  /// Packs new values into the same memory, so that captured graphs use them too. `packed` must be
  /// one that this kernel accepts, and no call on another thread or stream may be reading it. From
  /// device memory it only queues the work, and can be captured.
  void repack(const Packed& packed, const void* source, void* stream = nullptr) const;

  /// Like pack(), but into packed_size() bytes of the caller's, which are aligned to 64 and must
  /// outlive the result's use. It queues the work as repack() does.
  Packed pack_into(void* memory, const void* weights, void* stream = nullptr) const;
  std::size_t packed_size() const noexcept;

  /// Whether this kernel can use an operand that another one packed.
  bool accepts(const Packed& packed) const noexcept;

  /// The bare function of a small CPU gemm, valid while any copy of this handle lives. Every f32 or
  /// f64 product with extents from 1 to 64 has one, unless it has a batch, a bias, a residual, an
  /// expression or prepacking. Throws UnsupportedProblem for a kernel that has none.
  GemmFunction function() const;

  std::size_t workspace_size() const noexcept;
  Buffer make_workspace() const { return {target(), workspace_size()}; }

  /// The normalized problem.
  const Problem& problem() const noexcept;
  const Target& target() const noexcept;
  /// The algorithm and its parameters, for people to read.
  const std::string& plan() const noexcept;
  /// One word, such as "winograd4", which tells the plan's error bound.
  const std::string& algorithm() const noexcept;
  /// Whether Runtime::tune chose the plan.
  bool is_tuned() const noexcept;
  /// Whether it stands in for the specialized kernel, as one from Runtime::compile_generic does.
  bool is_generic() const noexcept;
  Origin origin() const noexcept { return origin_; }

 private:
  friend struct LoadedKernel;
  Kernel(std::shared_ptr<const struct LoadedKernel> loaded, Origin origin)
      : loaded_(std::move(loaded)), origin_(origin) {}

  Packed pack_input(std::size_t index, void* memory, const void* source, void* stream) const;

  std::shared_ptr<const struct LoadedKernel> loaded_;
  Origin origin_;
};

}  // namespace shapejit
