// What a tile of a product asks of an SM.
#include <algorithm>
#include <cmath>

#include "src/targets/gpu/tiling.hpp"

namespace shapejit::gpu {
namespace {

/// An addition and a clearing, on 128 lanes.
constexpr double kPerHeldTotal = 2.0 / 128;

const Costs::OfMethod& costs_of(Method method) {
  if (uses_fma(method)) return costs().fma;
  if (method == Method::mma64) return costs().mma64;
  if (method == Method::mma) return costs().mma;
  return method == Method::wgmma ? costs().wgmma : costs().streamed;
}

double product_cycles(const Product& product, const Tiling& tiling) {
  const double rows = real(tiling.tile_m);
  const double columns = real(tiling.tile_n);
  // Each warp reads its own rows and columns from shared memory.
  const double lines_read = rows * real(tiling.warps_n) + columns * real(tiling.warps_m);
  if (multiplies_strict_f32(tiling.method)) {
    return rows * columns * 32 / product.gpu.fmas_per_cycle +
           (uses_fma(tiling.method) ? costs().tiled.fma_load * lines_read : 0);
  }
  // A step of any type takes as long as 64 halves.
  if (tiling.method == Method::mma) {
    return rows * columns * 64 / product.gpu.macs_per_cycle + costs().tiled.mma_load * lines_read;
  }
  // Each wgmma of n columns takes n / 2 cycles, or longer to read its operands at 128 bytes a
  // cycle.
  return rows / 16 * std::max(columns / 2, 16 + columns / 4);
}

double gather_cycles(const View& view, const Loading& loading, int64_t lines) {
  if (loading.realigns) return real(lines) * costs().tiled.realigned_line;
  const int64_t bytes = loading.access * view.element_bytes;
  const double factor = bytes == 16  ? 1
                        : bytes >= 4 ? costs().tiled.narrow_access
                                     : costs().tiled.element_access;
  return real(lines) * costs().tiled.gathered_line * 16 / real(bytes) * factor *
         (view.overhangs() ? costs().tiled.bounds_check : 1);
}

/// What counts of an operand's loads, if so many blocks share them. Short kernels have been
/// measured to gain little.
double share_of_loads(const Product& product, const Tiling& tiling, int64_t loaders) {
  if (loaders == 1) return 1;
  const double cycles = real(ceil_div(tiling.shares(), product.gpu.multiprocessors)) *
                        real(tiling.block_steps()) * product_cycles(product, tiling);
  return std::lerp(1.0, costs().tiled.multicast, cycles / (cycles + costs().tiled.pair_ramp));
}

double load_cycles(const Product& product, const Tiling& tiling) {
  const auto in_bulk = [](int64_t lines) { return real(lines) * costs().tiled.bulk_line; };
  if (tiling.method == Method::streamed) {
    // TMA is slow to fill in the zeros past a matrix.
    const double depth = real(product.a.taps() * product.a.extents.c);
    const double filled = 1 - depth / real(tiling.steps * product.arithmetic.step_depth());
    const int64_t rows = std::min(tiling.tile_m, product.a.rows());
    return in_bulk(rows) * (tiling.windowed ? costs().tiled.windows : 1) *
               share_of_loads(product, tiling, tiling.loaders_of_a()) +
           in_bulk(tiling.tile_n) * share_of_loads(product, tiling, tiling.loaders_of_b()) +
           costs().tiled.filled_line * filled *
               real(rows + (product.packed_b.empty() ? tiling.tile_n : 0));
  }
  return gather_cycles(product.a, tiling.a, tiling.tile_m) +
         (product.packed_b.empty() ? gather_cycles(product.b, tiling.b, tiling.tile_n)
                                   : in_bulk(tiling.tile_n));
}

/// What a step asks of L2. A line that starts within one of L2's takes two requests.
double requests_of_step(const Product& product, const Tiling& tiling) {
  const auto of = [&](const View& view, const Loading& loading, int64_t lines) {
    return real(loading.transposed ? lines : std::min(lines, view.rows())) *
           (1 + costs().tiled.split_line * view.share_of_split_runs(kLineBytes));
  };
  return of(product.a, tiling.a, tiling.tile_m) *
             share_of_loads(product, tiling, tiling.loaders_of_a()) +
         (product.packed_b.empty() ? of(product.b, tiling.b, tiling.tile_n) : real(tiling.tile_n)) *
             share_of_loads(product, tiling, tiling.loaders_of_b());
}

/// What a step loses because the blocks of a pair wait for each other.
double pairing_cycles(const Tiling& tiling) {
  if (!tiling.pairs()) return 0;
  return costs().tiled.pair_step + (tiling.windowed ? costs().tiled.pair_window : 0);
}

double output_cycles(const Product& product, const Tiling& tiling) {
  if (tiling.stores_sectors)
    return cycles_per_output(product, 8) +
           costs().tiled.sectors_output / real(std::min<int64_t>(product.out_access(), 4));
  return tiling.exchanges ? cycles_per_exchanged_output(product)
                          : cycles_per_output(product, std::min<int64_t>(product.out_access(), 8));
}

/// Of the larger operand, as a step reads it. Memory is slower in short runs.
double shortest_run_bytes(const Product& product, const Tiling& tiling) {
  const bool is_a = product.a.rows() >= product.b.rows();
  const View& view = is_a ? product.a : product.b;
  const int64_t rows = is_a ? tiling.tile_m : tiling.tile_n;
  if (!is_a && !product.packed_b.empty()) return real(rows * kLineBytes);
  if ((is_a ? tiling.a : tiling.b).transposed) return real(rows * view.element_bytes);
  return real(kLineBytes * (tiling.steps <= tiling.stages ? rows : 1));
}

/// Accesses of under 16 bytes go through L1. This is what a step loses because the stages have
/// taken some of it, so a shallower pipeline can be the faster one.
double crowded_l1_cycles(const Product& product, const Tiling& tiling) {
  if (tiling.method == Method::streamed) return 0;
  const View& a = product.a;
  double held = 0;
  if (tiling.a.access < a.widest_access() && !tiling.a.realigns) {
    // Neighbouring windows share the taps of a step, and L1 also holds the pixels that a stride
    // skips. Strides above 2 were not fitted.
    held += real(std::min(tiling.tile_m, a.rows())) *
            real(std::min<int64_t>(kLineBytes, a.extents.c * a.element_bytes)) *
            std::min(real(a.window.stride.h) * real(a.window.stride.w), 4.0);
  }
  if (tiling.b.access < product.b.widest_access() && !tiling.b.realigns)
    held += real(tiling.tile_n * kLineBytes);
  const int64_t left = product.gpu.l1_bytes(tiling.resident, tiling.shared_bytes());
  return costs().tiled.l1_filled * (held / real(left) - held / real(product.gpu.l1_bytes(0, 0)));
}

}  // namespace

Demand demand_of(const Product& product, const Tiling& tiling) {
  const Costs::OfMethod& own = costs_of(tiling.method);
  const double steps = real(tiling.block_steps() - 1) + real(last_quarters(product, tiling)) / 4;
  const double outputs = real(tiling.tile_m * tiling.tile_n);
  const bool is_split = tiling.split > 1;
  const double multiply = own.product * product_cycles(product, tiling) *
                          (tiling.method == Method::fma_rows ? costs().tiled.fma_rows : 1);

  const bool shuffles = !multiplies_strict_f32(tiling.method) && product.packed_b.empty() &&
                        !tiling.exchanges && !tiling.stores_sectors &&
                        (tiling.b.transposed || tiling.method == Method::streamed);
  const double per_output =
      own.output * output_cycles(product, tiling) + (shuffles ? costs().tiled.shuffled_output : 0);
  const double busy =
      steps * (overlapped(costs().tiled.load_overlap,
                          {multiply, load_cycles(product, tiling),
                           costs().tiled.request * requests_of_step(product, tiling)}) +
               own.step + pairing_cycles(tiling) + crowded_l1_cycles(product, tiling)) +
      (tiling.method == Method::streamed ? 0 : costs().tiled.block * real(tiling.threads()) / 128) +
      outputs * per_output / real(tiling.split) +
      outputs * real(chain_ends(product, tiling)) *
          (tiling.holds_totals ? kPerHeldTotal : costs().tiled.total_in_memory) +
      (is_split ? costs().tiled.cluster_block + outputs * costs().tiled.partial_sum : 0);

  const int64_t lookahead = tiling.stages == tiling.block_steps()
                                ? tiling.stages
                                : tiling.stages - (tiling.method == Method::wgmma ? 2 : 1);
  // With fewer than four warps, a block leaves some of the SM's four schedulers idle.
  const double alone = multiply * std::max(1.0, 128 / real(tiling.threads()));
  const double step =
      (own.load_latency + (tiling.pairs() ? costs().tiled.pair_latency : 0)) / real(lookahead) +
      own.step_latency + own.exposed * alone +
      (tiling.method == Method::streamed
           ? 0
           : costs().tiled.gather_latency * load_cycles(product, tiling) * 128 /
                 real(tiling.threads()));
  const double epilogue =
      own.accumulator * outputs / real(tiling.threads()) *
          (product.arithmetic.is_quantized() ? costs().tiled.quantized_latency : 1) +
      (tiling.stores_sectors      ? costs().tiled.sectors_latency
       : product.out_access() < 8 ? costs().tiled.narrow_store / real(product.out_access())
                                  : 0) *
          outputs / real(tiling.threads()) +
      costs().tiled.epilogue_latency * outputs * per_output;
  const int64_t lines = std::min(tiling.tile_m, product.a.rows()) + tiling.tile_n;
  return {.tiles = tiling.shares(),
          .resident = tiling.resident,
          .cluster = tiling.cluster(),
          .start = own.start + (tiling.pairs() ? costs().tiled.pair_start : 0),
          .busy = busy,
          .latency = own.tile_latency + steps * step + epilogue +
                     (is_split ? costs().tiled.cluster_latency : 0),
          .l2_bytes = steps * real(lines * kLineBytes),
          .memory_factor =
              own.memory * (1 + costs().tiled.run_start / shortest_run_bytes(product, tiling)),
          .overlap = tiling.method == Method::streamed
                         ? (tiling.resident > 1 ? costs().tiled.streamed_overlap
                                                : costs().tiled.lone_streamed_overlap)
                     : tiling.resident > 1 ? costs().tiled.overlap
                                           : costs().tiled.lone_overlap,
          .split_sectors =
              tiling.stores_sectors
                  ? 0
                  : own.split_sector * split_sectors(product, product.y.strides.c == 1 ? 32 : 8)};
}

}  // namespace shapejit::gpu
