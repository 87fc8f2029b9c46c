// For plans that compute a convolution by calling the kernels of simpler problems.
#pragma once

#include "jit/nvrtc/borrowed_memory.hpp"
#include "src/core/plan.hpp"
#include "src/operations/conv/geometry.hpp"

namespace shapejit::conv {

inline void advance(Call& call, std::size_t slot, int64_t elements, DType dtype) {
  call.pointers[slot] = offset_by(call.pointers[slot], elements * size_of(dtype));
}

/// With its input at a pixel of sample n, and all that lies like its output at another.
Call moved(Call call, const Geometry& geometry, int64_t n, const Sizes& input, const Sizes& output);

/// The formula as a sublayer sees it, whose outputs are `step` apart. With `slices_are_images`, its
/// images are the slices of one volume. Null if there is none.
SharedFormula formula_of_sublayer(const Geometry& geometry, const Sizes& step,
                                  bool slices_are_images);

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

/// For a product that takes dy first, where a weight gradient has x. The word follows its name.
std::unique_ptr<Plan> with_factors_swapped(std::unique_ptr<Plan> product, const char* word);

/// What several kernels need, if they run one after another.
void add_needs(Footprint& all, const Footprint& one);

/// Runs it on no more threads than it can use.
void run_on_enough_threads(const Executable& kernel, int useful_threads, Call call);

}  // namespace shapejit::conv
