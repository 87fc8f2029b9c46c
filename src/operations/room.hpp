// For plans that run several kernels, one after another.
#pragma once

#include "jit/nvrtc/borrowed_memory.hpp"
#include "src/core/plan.hpp"

namespace shapejit {

/// Memory for a call to hand from one kernel to the next, besides the scratch of those kernels.
class Room {
 public:
  /// `device` is -1 for the CPU, and for a GPU that is absent.
  struct Needs {
    Footprint whole() const;

    Footprint inner;
    int64_t bytes;
    bool is_cuda;
    int device;
  };

  Room(const Call& given, const Needs& needs);

  Call call;  ///< With the scratch of the inner kernels.
  std::byte* data = nullptr;

 private:
  std::optional<cuda::BorrowedMemory> borrowed_;
};

/// What several kernels need, if they run one after another.
void add_needs(Footprint& all, const Footprint& one);

/// Runs it on no more threads than it can use.
void run_on_enough_threads(const Executable& kernel, int useful_threads, Call call);

}  // namespace shapejit
