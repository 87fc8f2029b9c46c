#pragma once

#include <optional>

#include "jit/nvrtc/borrowed_memory.hpp"
#include "src/core/call.hpp"

namespace shapejit::gpu {

/// The caller's workspace, or else one that is borrowed for this call. It starts with a line of L2.
class CallWorkspace {
 public:
  /// What to ask of the caller, whose memory may have any alignment.
  static std::int64_t padded(std::int64_t bytes) {
    return bytes > 0 ? bytes + layout::kLineBytes : 0;
  }

  CallWorkspace(const Call& call, std::int64_t bytes, int device) : start_(call.team.scratch) {
    if (start_ == nullptr && bytes > 0)
      start_ = borrowed_.emplace(device, padded(bytes), call.stream).data();
    start_ += -reinterpret_cast<std::uintptr_t>(start_) % layout::kLineBytes;
  }

  const std::byte* at(std::int64_t offset) const { return start_ + offset; }

 private:
  std::optional<cuda::BorrowedMemory> borrowed_;
  const std::byte* start_;
};

}  // namespace shapejit::gpu
