// What a tile of patched.cu asks of an SM. The constants are estimates from times on an H200.
#include <algorithm>

#include "src/operations/conv/cuda/patching.hpp"

namespace shapejit::conv {

gpu::Demand demand_of(const gpu::Product& product, const Patching& p) {
  const PatchedLayer& layer = *p.layer;
  // Those of the average phase.
  const double taps =
      real(layer.taps_along(kDepth) * layer.taps_along(kHeight) * layer.taps_along(kWidth)) /
      real(layer.phases());
  const double stages =
      real(p.slabs()) *
      std::min(taps, real(layer.taps_along(kDepth)) / real(std::ssize(layer.along[kDepth].phases)));
  const double slots = taps * real(p.slabs()) / real(p.slot_taps);
  const double columns = real(p.tile_n);
  // A wgmma of n columns takes n / 2 cycles, or longer to read its operands at 128 bytes a cycle.
  const double multiply = taps * real(p.slabs() * p.chunks() / 2 * p.bands * p.warpgroups) *
                          std::max(columns / 2, 16 + columns / 4);
  const double units = stages * real(p.patch_pixels() * p.chunks());
  const double weights = p.holds_weights() ? 0 : taps * real(p.slabs() * p.tap_bytes());
  const bool is_whole = product.a.access_along_channels() == 8 && !layer.folds;
  const double per_unit = !is_whole                    ? 220
                          : layer.slope != 1           ? 130
                          : p.keeps_offsets(product.a) ? 25 + 80 / real(p.slabs())
                                                       : 80;
  const double loading = units / real(p.loaders()) * per_unit;
  const double outputs = real(p.rows() * p.tile_n);
  // Narrow loads and stores take a turn of L1 for each few lanes.
  const double narrow = (is_whole ? 0 : 1.1 * units) +
                        (product.out_access() < 4 ? outputs / real(product.out_access()) : 0);
  const double finishing = outputs * gpu::cycles_per_output(product, product.out_access());
  // Each unit goes to another line of shared memory.
  const double copying = 2 * units;
  const double waiting = 1300 * std::max(stages / real(p.patch_stages) - 0.5, 0.0);
  const double of_a_thread = outputs / real(128 * p.warpgroups);
  const double epilogue = 600 + of_a_thread * (product.out_access() < 8 ? 24 : 9) +
                          of_a_thread * real(product.arithmetic.formula_cost.operations);
  // Some block ends on the phase with the most taps.
  const double unevenness =
      0.7 * (real(p.most_taps()) / taps - 1) * std::max({multiply, loading, waiting, weights / 48});
  return {
      .tiles = p.tiles(product.y),
      .resident = p.resident,
      .start = 3200 + unevenness + (p.holds_weights() ? real(p.packed_bytes()) / 60 : 0),
      .busy =
          std::max(1.25 * multiply + (16 * units + weights) / 128 + narrow, copying) + finishing,
      .latency = std::max({loading + narrow, waiting + epilogue,
                           1.1 * multiply + 30 * slots + epilogue, (16 * units + weights) / 48}),
      .l2_bytes = 16 * units + weights,
      .memory_factor = 1.4,
      .overlap = 6};
}

}  // namespace shapejit::conv
