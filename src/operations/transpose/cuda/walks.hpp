// How the threads of templates/cuda/transpose/transpose.cu go through a box.
#pragma once

#include "src/operations/transpose/box.hpp"

namespace shapejit::transpose {

/// One digit of a thread's number, and what a step of it adds to each offset, in elements.
struct Digit {
  int64_t extent;
  int64_t source = 0;    ///< In x, or in the staged tile.
  int64_t target = 0;    ///< In y.
  int64_t position = 0;  ///< In the run of a vector.
  int64_t along = 0;     ///< In the tile's run of y.
};
using Walk = std::vector<Digit>;

int64_t count_of(const Walk& walk);
int64_t offset_at(const Walk& walk, int64_t number, int64_t Digit::* stride);

/// Beyond any tile.
constexpr int64_t kNoSwizzle = 1 << 20;

struct Walks {
  /// In y's order, and not swizzled.
  Walks(const Box& box, bool staged);

  /// Tries other orders of the units, and swizzles, for few bank conflicts and whole stores.
  void spread_over_banks();
  /// The mean passes through shared memory that a warp's read takes; 1 if there is no conflict.
  double passes_per_read() const;

  int64_t element_bytes;
  Access load, store;
  int64_t pack = 1, pack_stride = 0, pack_along = 0;
  int64_t swizzle_bytes = kNoSwizzle;
  Walk loads, units, run;

 private:
  double cycles_per_store() const;
  void try_orders(Walks& best) const;

  std::size_t across_ = 0;  // The digit of the units that follows x's innermost axis, if any.
};

}  // namespace shapejit::transpose
