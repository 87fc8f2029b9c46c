#pragma once

#include "jit/arithmetic.hpp"
#include "src/core/machine.hpp"

namespace shapejit::gpu {

/// An architecture's figures, from its largest common card. Only the limits on shared memory must
/// hold for every card; the others steer the choice of plan.
struct Architecture {
  explicit Architecture(const Machine& machine);

  bool has_wgmma() const { return sm == 90; }
  /// Clusters and programmatic dependent launch.
  bool is_hopper_or_later() const { return sm >= 90; }

  /// How many such blocks a multiprocessor holds at once; 0 if not even one fits.
  int64_t resident_blocks(int64_t block_threads, int64_t thread_registers,
                          int64_t block_shared_bytes) const;
  /// What such blocks leave of a multiprocessor's memory for its L1 cache.
  int64_t l1_bytes(int64_t blocks, int64_t block_shared_bytes) const;

  int sm;
  /// Whether its f64 tensor cores keep up with its f32 pipes. Some cards of sm_90 have them cut
  /// down.
  bool has_fast_f64;
  int64_t multiprocessors;
  int64_t shared_bytes;  ///< Per multiprocessor, of which each block loses 1 KB to the system.
  int64_t threads;       ///< Per multiprocessor.
  double hertz;
  double macs_per_cycle;  ///< Per multiprocessor, with mma.sync on halves.
  double fmas_per_cycle;  ///< Per multiprocessor.
  double memory_bytes_per_second;
};

}  // namespace shapejit::gpu
