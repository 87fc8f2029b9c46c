// Compiles and loads the kernel of templates/cuda/NAME.cu, where NAME includes its folder.
#pragma once

#include <optional>
#include <string>

#include "jit/listing.hpp"
#include "jit/nvrtc/function.hpp"
#include "jit/nvrtc/prelude.hpp"
#include "src/core/plan.hpp"
#include "src/targets/gpu/architecture.hpp"

namespace shapejit::gpu {

/// A template's kernel with what a launch passes it besides the operands: the words that its
/// prelude left to be given, and for TMA the tensor maps of its first two operands.
struct Launcher {
  void launch(const void* operands, std::array<const void*, 2> mapped, void* stream) const;

  cuda::Function function;
  std::vector<std::int64_t> given_words{};
  std::array<std::optional<cuda::TensorMap>, 2> maps{};
};

/// Returns the cubin. `postlude` follows the template. templates/cuda/common/basics.cuh says what
/// `leaves_room` does.
std::string compile_template(std::string_view name, const std::string& symbol,
                             cuda::Prelude prelude, bool leaves_room, const Architecture& gpu,
                             Listings* listings, std::string_view postlude = {});

cuda::Function load_template(const Code& code, std::size_t object, cuda::LaunchShape shape,
                             const Architecture& gpu, int device);

/// One of the arguments refers to `packed`, which this changes. The kernel does nothing if it is
/// null.
void queue_packing(const cuda::Function& kernel,
                   std::span<const cuda::Function::Argument> arguments, std::byte*& packed,
                   void* stream);

/// Driver 580 took 305 KB of host memory and 42 KB of the device's for a cubin of 24 KB, on average
/// over 1,000 random kernels.
inline std::size_t loaded_bytes(const std::string& cubin) {
  return (300 << 10) + 2 * cubin.size();
}

/// Given a problem that stands for its kind, the exemplars of that kind's two generic kernels: one
/// for aligned operands and 32-bit offsets, and one that takes any operands, an element at a time.
template <class Op>
std::vector<Op> exemplars_like(const Op& aligned) {
  Op any = aligned;
  any.align = size_of(any.dtype);
  return {aligned, any};
}

}  // namespace shapejit::gpu
