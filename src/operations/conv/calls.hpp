// For plans that compute a convolution by calling the kernels of simpler problems.
#pragma once

#include "src/operations/conv/geometry.hpp"
#include "src/operations/room.hpp"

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

}  // namespace shapejit::conv
