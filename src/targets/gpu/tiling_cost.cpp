// What a tile of a product asks of an SM. cost_model.hpp says where the constants come from.
#include <algorithm>

#include "src/targets/gpu/tiling.hpp"

namespace shapejit::gpu {
namespace {

// For each Method.
constexpr double kStart[] = {1900, 2150, 2090, 1920, 1510, 2240};
constexpr double kTileLatency[] = {89, 96.8, 43.1, 35, 552, 4.64};
constexpr double kStepLatency[] = {453, 383, 267, 12.7, 36.5, 8.36};
constexpr double kLoadLatency[] = {168, 281, 179, 323, 481, 504};
constexpr double kPerStep[] = {22.7, 10.5, 0.651, 14.4, 1.49, 28.4};
constexpr double kProductFactor[] = {1.13, 1.26, 0.863, 0.259, 0.644, 0.622};
/// The share of a step's product that one block cannot hide behind its own loads.
constexpr double kExposed[] = {0.324, 0.292, 0.303, 0.901, 0.468, 0.36};
constexpr double kPerAccumulator[] = {32.2, 33, 32.3, 11.1, 10.5, 0.11};
constexpr double kMemoryFactor[] = {0.513, 0.375, 0.511, 0.559, 0.666, 0.766};

constexpr double kLoadOverlap = 1.84;
constexpr double kPerFmaLoad = 0.188;
constexpr double kPerWidenedLine = 0.00978;
constexpr double kPerMmaLoad = 2.41;
constexpr double kGatherBytesPerCycle = 91.2;
constexpr double kBulkBytesPerCycle = 214;
constexpr double kNarrowAccessFactor = 0.897;
constexpr double kElementAccessFactor = 0.736;
constexpr double kPerL1Filled = 942;
constexpr double kBoundsCheckFactor = 1.63;
constexpr double kWindowsFactor = 1.4;
constexpr double kClusterLatency = 401;
constexpr double kPerClusterBlock = 119;
constexpr double kPerPartialSum = 0.227;
constexpr double kPerShuffledOutput = 0.0455;
constexpr double kPerNarrowStore = 4.73;
constexpr double kPerEpilogueOutput = 0.407;
constexpr double kQuantizedLatencyFactor = 0.693;
// Not fitted: an addition and a clearing on 128 lanes; 8 bytes to and from L2, at 32 a cycle.
constexpr double kPerHeldTotal = 2.0 / 128;
constexpr double kPerTotalInMemory = 0.25;

double product_cycles(const Product& product, const Tiling& tiling) {
  const double rows = real(tiling.tile_m);
  const double columns = real(tiling.tile_n);
  // Each warp reads its own rows and columns from shared memory.
  const double lines_read = rows * real(tiling.warps_n) + columns * real(tiling.warps_m);
  if (multiplies_strict_f32(tiling.method)) {
    return rows * columns * 32 / product.gpu.fmas_per_cycle +
           (uses_fma(tiling.method) ? kPerFmaLoad : kPerWidenedLine) * lines_read;
  }
  // A step of any type takes as long as 64 halves.
  if (tiling.method == Method::mma) {
    return rows * columns * 64 / product.gpu.macs_per_cycle + kPerMmaLoad * lines_read;
  }
  // Each wgmma of n columns takes n / 2 cycles, or longer to read its operands at 128 bytes a
  // cycle.
  return rows / 16 * std::max(columns / 2, 16 + columns / 4);
}

double gather_cycles(const View& view, const Loading& loading, int64_t lines) {
  const int64_t bytes = loading.access * view.element_bytes;
  const double factor = bytes == 16 ? 1 : bytes >= 4 ? kNarrowAccessFactor : kElementAccessFactor;
  return real(lines * kLineBytes) / kGatherBytesPerCycle * 16 / real(bytes) * factor *
         (view.overhangs() ? kBoundsCheckFactor : 1);
}

double load_cycles(const Product& product, const Tiling& tiling) {
  const auto in_bulk = [](int64_t lines) { return real(lines * kLineBytes) / kBulkBytesPerCycle; };
  if (tiling.method == Method::streamed) {
    return in_bulk(tiling.tile_m) * (tiling.windowed ? kWindowsFactor : 1) + in_bulk(tiling.tile_n);
  }
  return gather_cycles(product.a, tiling.a, tiling.tile_m) +
         (product.packed_b.empty() ? gather_cycles(product.b, tiling.b, tiling.tile_n)
                                   : in_bulk(tiling.tile_n));
}

/// Accesses of under 16 bytes go through L1. This is what a step loses because the stages have
/// taken some of it, so a shallower pipeline can be the faster one.
double crowded_l1_cycles(const Product& product, const Tiling& tiling) {
  if (tiling.method == Method::streamed) return 0;
  const View& a = product.a;
  double held = 0;
  if (tiling.a.access < a.widest_access()) {
    // Neighbouring windows share the taps of a step, and L1 also holds the pixels that a stride
    // skips. Strides above 2 were not fitted.
    held += real(std::min(tiling.tile_m, a.rows())) *
            real(std::min<int64_t>(kLineBytes, a.extents.c * a.element_bytes)) *
            std::min(real(a.window.stride.h) * real(a.window.stride.w), 4.0);
  }
  if (tiling.b.access < product.b.widest_access()) held += real(tiling.tile_n * kLineBytes);
  const int64_t left = product.gpu.l1_bytes(tiling.resident, tiling.shared_bytes());
  return kPerL1Filled * (held / real(left) - held / real(product.gpu.l1_bytes(0, 0)));
}

}  // namespace

Demand demand_of(const Product& product, const Tiling& tiling) {
  const int method = static_cast<int>(tiling.method);
  const double steps = real(tiling.block_steps());
  const double outputs = real(tiling.tile_m * tiling.tile_n);
  const bool is_split = tiling.split > 1;
  const double multiply = kProductFactor[method] * product_cycles(product, tiling);

  const bool shuffles = !multiplies_strict_f32(tiling.method) && product.packed_b.empty() &&
                        (tiling.b.transposed || tiling.method == Method::streamed);
  const double per_output = cycles_per_output(product, std::min<int64_t>(product.out_access(), 8)) +
                            (shuffles ? kPerShuffledOutput : 0);
  const double busy = steps * (overlapped(kLoadOverlap, {multiply, load_cycles(product, tiling)}) +
                               kPerStep[method] + crowded_l1_cycles(product, tiling)) +
                      outputs * per_output / real(tiling.split) +
                      outputs * real(chain_ends(product, tiling)) *
                          (tiling.holds_totals ? kPerHeldTotal : kPerTotalInMemory) +
                      (is_split ? kPerClusterBlock + outputs * kPerPartialSum : 0);

  const int64_t lookahead = tiling.stages == tiling.block_steps()
                                ? tiling.stages
                                : tiling.stages - (tiling.method == Method::wgmma ? 2 : 1);
  // With fewer than four warps, a block leaves some of the SM's four schedulers idle.
  const double alone = multiply * std::max(1.0, 128 / real(tiling.threads()));
  const double step =
      kLoadLatency[method] / real(lookahead) + kStepLatency[method] + kExposed[method] * alone;
  const double epilogue = kPerAccumulator[method] * outputs / real(tiling.threads()) *
                              (product.arithmetic.is_quantized() ? kQuantizedLatencyFactor : 1) +
                          kPerNarrowStore * outputs / real(tiling.threads()) *
                              (product.out_access() < 8 ? 1 / real(product.out_access()) : 0) +
                          kPerEpilogueOutput * outputs * per_output;
  const int64_t lines = std::min(tiling.tile_m, product.a.rows()) + tiling.tile_n;
  return {
      .tiles = tiling.tiles * tiling.split,
      .resident = tiling.resident,
      .cluster = tiling.split,
      .start = kStart[method],
      .busy = busy,
      .latency = kTileLatency[method] + steps * step + epilogue + (is_split ? kClusterLatency : 0),
      .l2_bytes = steps * real(lines * kLineBytes),
      .memory_factor = kMemoryFactor[method]};
}

}  // namespace shapejit::gpu
