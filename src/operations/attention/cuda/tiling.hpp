// One way to run attention with a template of templates/cuda/attention/.
#pragma once

#include "src/operations/attention/geometry.hpp"
#include "src/targets/gpu/recipe.hpp"

namespace shapejit::attention {

/// What the code is specialized on besides the problem's numbers. With a run-time extent, it must
/// suit each value.
struct Access {
  Access(std::span<const Geometry> alike, int64_t alignment);

  /// The elements that move at once.
  int64_t q = 1, k = 1, v = 1, y = 1, mask = 1;
  bool is_wide = false;
  bool has_maps = true;  ///< Whether TMA can read q, k and v.
};

struct Tiling {
  int64_t rows() const { return 16 * warps_m; }
  int64_t warp_keys() const { return keys / warps_n; }
  int64_t threads() const { return 32 * warps_m * warps_n; }

  int64_t columns(const Geometry& g) const { return round_up(g.op.width, is_streamed ? 64 : 32); }
  int64_t packed_heads(const Geometry& g) const { return is_streamed ? 1 : g.group(); }
  int64_t row_tiles(const Geometry& g) const {
    return ceil_div(g.op.queries * packed_heads(g), rows());
  }
  int64_t tiles(const Geometry& g) const {
    return g.op.batch * g.op.heads / packed_heads(g) * row_tiles(g) * slices;
  }
  int64_t key_tiles(const Geometry& g) const { return ceil_div(ceil_div(g.keys, keys), slices); }

  layout::AttentionMemory memory(const Geometry& g) const;
  int64_t shared_bytes(const Geometry& g) const;
  int64_t registers(const Geometry& g, const Access& access) const;
  /// The blocks of an SM; 0 if none fits.
  int64_t resident(const Geometry& g, const Access& access, const gpu::Architecture& gpu) const;
  /// For one tile of keys, with so many blocks at work on the SM.
  double cycles_of_a_turn(const Geometry& g, int64_t together, const gpu::Architecture& gpu) const;
  double seconds(const Geometry& g, const Access& access, const gpu::Architecture& gpu) const;

  bool is_streamed;
  int64_t warps_m, warps_n, keys, stages;
  int64_t slices = 1;
};

}  // namespace shapejit::attention
