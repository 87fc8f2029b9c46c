// The host's side of templates/cuda/tile.cuh: how a product is cut up for tensor cores.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "jit/arithmetic.hpp"
#include "jit/nvrtc/prelude.hpp"

namespace shapejit::tensor_core {

/// The reduction advances by this many values at a step.
constexpr int64_t kStepDepth = 64;
constexpr int64_t kElementBytes = 2;

/// An architecture's figures, from its largest common card. Only the limits on shared memory must
/// hold for every card; the others steer the choice of plan.
struct Gpu {
  explicit Gpu(int sm_version);

  bool has_wgmma() const { return sm == 90; }
  /// Clusters and programmatic dependent launch.
  bool is_hopper_or_later() const { return sm >= 90; }

  int sm;
  int64_t multiprocessors;
  int64_t shared_bytes;  ///< Per multiprocessor, of which each block loses 1 KB to the system.
  int64_t threads;       ///< Per multiprocessor.
  double hertz;
  double macs_per_cycle;  ///< Per multiprocessor, with mma.sync on halves.
  double memory_bytes_per_second;
};

/// The matrix product that an operation amounts to.
struct Product {
  int64_t rows, columns, reduction;
  int64_t gather_width;  ///< Elements of A that one access can take: 1, 2, 4 or 8.
  double input_bytes;    ///< The size of A in memory, which windows that overlap read many times.
  bool checks_bounds;    ///< Each access to A tests whether it falls in the padding.

  int64_t steps() const { return ceil_div(reduction, kStepDepth); }
};

struct Tiling {
  bool wgmma;
  int64_t tile_m, tile_n;
  int64_t warps_m, warps_n;
  int64_t stages;
  int64_t split;  ///< Blocks of a cluster that share a tile's reduction.

  int64_t threads() const { return 32 * warps_m * warps_n; }
  int64_t shared_bytes() const;
  int64_t blocks(const Product& product) const;
  /// How many blocks a multiprocessor holds at once; 0 if not even one fits.
  int64_t resident_blocks(const Product& product, const Gpu& gpu) const;
  std::string name() const;

  /// Adds the constants that tile.cuh and main_loop.cuh read.
  void specialize(cuda::Prelude& prelude, const Product& product, const Gpu& gpu) const;

  /// Where the packed B holds the element of a column at a position of the reduction.
  int64_t packed_offset(const Product& product, int64_t column, int64_t position) const;
  int64_t packed_columns(const Product& product) const { return round_up(product.columns, tile_n); }
  int64_t packed_elements(const Product& product) const {
    return packed_columns(product) * product.steps() * kStepDepth;
  }
};

/// Every tiling that fits the architecture and is not plainly wasteful for the product.
std::vector<Tiling> candidate_tilings(const Product& product, const Gpu& gpu);

}  // namespace shapejit::tensor_core
