// The host's side of templates/cuda/conv/patch.cuh: the ways to cut a convolution into patches.
#pragma once

#include <vector>

#include "src/operations/conv/cuda/products.hpp"
#include "src/targets/gpu/cost_model.hpp"

namespace shapejit::conv {

/// A layer as the template sees it. Nothing here depends on the batch or on the width.
struct PatchedLayer {
  struct Along {
    /// The pixels that a patch has beyond those of its tile, for each remainder of the stride.
    int64_t margin() const { return (taps - 1) * dilation / step; }
    int64_t residues() const { return std::min(step, (taps - 1) * dilation + 1); }

    std::vector<layout::PatchedPhase> phases;  ///< Gaps are phases with no taps.
    int64_t taps = 0;                          ///< The most of any phase.
    int64_t step = 1, dilation = 1, output_step = 1;
  };

  /// Empty if it has too many phases.
  static std::optional<PatchedLayer> of(const Geometry& geometry, bool merges, bool folds);

  int64_t phases() const;
  /// Of all the phases.
  int64_t taps_along(SpatialAxis axis) const;
  /// The positions of each phase.
  Sizes grid(const gpu::View& y) const;

  std::array<Along, kAxes> along;
  int64_t channels;  ///< With any taps that are folded into them.
  int64_t merged = 1;
  bool folds;
  double slope;
};

struct Patching {
  int64_t rows() const { return 64 * warpgroups * bands; }
  int64_t threads() const { return 128 * (warpgroups + 1); }
  int64_t chunks() const { return slab / 8; }
  int64_t slabs() const { return ceil_div(layer->channels, slab); }
  Size2d patch() const {
    return {tile.h + layer->along[kHeight].margin(), tile.w + layer->along[kWidth].margin()};
  }
  int64_t patch_pixels() const {
    return layer->along[kHeight].residues() * layer->along[kWidth].residues() * tile_slices *
           patch().h * patch().w;
  }
  /// Padded so that the chunks of neighbouring pixels are written to different banks.
  int64_t plane_pixels() const { return round_up(patch_pixels(), 8) + 8 / chunks(); }
  int64_t patch_bytes() const { return chunks() * plane_pixels() * 16; }
  int64_t tap_bytes() const { return slab * tile_n * 2; }
  int64_t most_taps() const {
    return layer->along[kDepth].taps * layer->along[kHeight].taps * layer->along[kWidth].taps;
  }
  int64_t set_bytes() const { return most_taps() * slabs() * tap_bytes(); }
  int64_t packed_bytes() const { return filter_sets * set_bytes(); }
  bool holds_weights() const { return weight_slots == 0; }
  int64_t loaders() const { return holds_weights() ? 128 : 96; }
  /// Whether a loader has the registers to locate its pixels once for all the slabs.
  bool keeps_offsets(const gpu::View& x) const {
    constexpr int64_t kMostKept = 22;
    return x.access_along_channels() == 8 && !layer->folds && layer->slope == 1 && slabs() > 1 &&
           patch_pixels() * chunks() <= kMostKept * loaders();
  }
  int64_t shared_bytes() const {
    constexpr int64_t kBarrierBytes = 256;
    const int64_t weights =
        holds_weights() ? packed_bytes() : weight_slots * slot_taps * tap_bytes();
    return kBarrierBytes + patch_stages * patch_bytes() + std::max(weights, 16 * rows());
  }

  /// These depend on the extents of y.
  Size2d tiles_of_slice(const gpu::View& y) const;
  int64_t tiles(const gpu::View& y) const;

  std::shared_ptr<const PatchedLayer> layer;
  int64_t slab, tile_n, warpgroups, bands;
  int64_t column_tiles = 0, filter_sets = 0;
  int64_t tile_slices = 1;
  Size2d tile{};
  int64_t patch_stages = 2;
  int64_t slot_taps = 1;     ///< Those along the width that are multiplied without a pause.
  int64_t weight_slots = 0;  ///< 0 if all the weights stay in shared memory.
  int64_t resident = 1;
  bool lends_registers = false;
};

/// Every patching that fits, and is not plainly wasteful.
std::vector<Patching> candidate_patchings(const Geometry& geometry, const gpu::Product& product);

gpu::Demand demand_of(const gpu::Product& product, const Patching& patching);

}  // namespace shapejit::conv
