// How the threads of templates/cuda/transpose/by_words.cu go through a box.
#pragma once

#include "jit/nvrtc/prelude.hpp"
#include "src/operations/transpose/cuda/walks.hpp"

namespace shapejit::transpose {

/// A digit's `source` is its step in shared memory, in bytes, and `target` that in x or y.
struct WordWalks {
  /// Whether its runs are long enough for such words, and could not be moved by them otherwise.
  static bool suits(const Box& box, int64_t word_bytes);
  /// Chooses the pieces and pitches with the fewest bank conflicts.
  static WordWalks of(const Box& box, int64_t word_bytes);

  int64_t pieces() const { return count_of(loads) * pieces_per_run; }
  int64_t words() const {
    return count_of(stores) * ceil_div(count_of(run) * element_bytes, word_bytes);
  }
  /// Those that the threads share out.
  int64_t words_of_slab() const { return count_of(slab_runs) * slab_words; }
  void specialize(cuda::Prelude& prelude) const;

  int64_t element_bytes, word_bytes, piece_bytes, loaded_bytes, pieces_per_run, shared_bytes;
  bool stores_are_aligned;
  bool rotates = false;
  int64_t passes = 0;  ///< Through shared memory, for a warp to put its words together.
  Walk loads;          ///< Over the runs of x.
  Walk stores;         ///< Over the runs of y.
  Walk run;            ///< Over the elements of one of those.

  /// Slabs are stacked along one axis, of which each has `slab.extent` steps. That is either the
  /// run's last axis, or one of `stores`. A digit's `position` counts those steps in `slab_runs`,
  /// and the run's elements in `slab`.
  Digit slab{1};
  int64_t stacked_steps = 1;
  Walk slab_runs;
  int64_t slab_words = 0;  ///< Of each of its runs.

 private:
  /// Each pitch has `spare` more pieces than it needs.
  WordWalks(const Box& box, int64_t word, int64_t piece, int64_t spare);
  void stack_slabs();
  int64_t count_passes() const;
};

}  // namespace shapejit::transpose
