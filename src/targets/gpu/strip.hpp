// The host's side of templates/cuda/product/strip.cuh.
#pragma once

#include "src/targets/gpu/view.hpp"

namespace shapejit::gpu {

struct Strip {
  /// Whether the view is a matrix with runs along one of its axes.
  static bool can_hold(const View& view);
  /// Of up to `tile_rows` rows, through `depth` of a reduction of `reduction` positions.
  Strip(const View& view, int64_t tile_rows, int64_t depth, int64_t reduction);

  int64_t pieces() const { return copied_runs * pieces_per_run; }
  /// It lies `offset` bytes into a stage.
  void specialize(cuda::Prelude& prelude, std::string_view name, int64_t offset) const;

  int64_t rows;
  bool is_ragged;  ///< Whether it has fewer rows than are read.
  bool along_depth;
  bool starts_aligned;
  bool has_pairs = false;  ///< Whether one load can take two halves.
  int64_t run_bytes = 0;   ///< As they are copied.
  int64_t pitch = 0, copied_runs = 0, pieces_per_run = 0;
  int64_t lead_bytes = 0;  ///< A run's first piece starts at a multiple of this, if it is not 0.
  int64_t requests = 0;    ///< That a step makes of L2.
  int64_t bytes = 0;
  /// The passes through shared memory that a warp's load takes; 1 if no banks conflict.
  int64_t passes = 1;
};

}  // namespace shapejit::gpu
