// A large output that takes little arithmetic is made a block at a time in scratch memory, and
// leaves in streaming stores. They spare reading its cache lines first, which doubles their speed.
#pragma once

#include <cstddef>

#include "jit/arithmetic.hpp"

namespace shapejit::cpu {

/// A smaller output is better left in the cache, for whatever reads it next.
constexpr double kLeastStreamedBytes = 4 << 20;
/// No arithmetic overlaps the stores, so a longer sum does better to hide ordinary ones.
constexpr int64_t kLongestStreamedSum = 24;

/// One block, as runs of neighbouring bytes.
class StreamedBlock {
 public:
  struct Axis {
    int64_t extent = 1, scratch_bytes = 0, y_bytes = 0;
  };

  /// It starts to fetch the lines at the ends of its runs, which are stored as usual. So make it
  /// before the block is computed.
  StreamedBlock(std::byte* y, Axis outer, Axis inner, int64_t run_bytes);

  void store(const std::byte* scratch) const;
  /// Comes after a thread's last block.
  static void finish();

 private:
  std::byte* y_;
  Axis outer_, inner_;
  int64_t run_bytes_;
};

}  // namespace shapejit::cpu
