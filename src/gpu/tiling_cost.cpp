// What a tile of a product asks of an SM. cost_model.hpp says where the constants come from.
#include <algorithm>

#include "src/gpu/tiling.hpp"

namespace shapejit::gpu {
namespace {

// For each Method.
constexpr double kStart[] = {1830, 1300, 1600, 1920, 1290, 2620};
constexpr double kTileLatency[] = {117, 121, 200, 269, 935, 22.9};
constexpr double kStepLatency[] = {492, 327, 200, 36.6, 75.8, 34.1};
constexpr double kLoadLatency[] = {90.6, 417, 400, 391, 675, 601};
constexpr double kPerStep[] = {5.16, 7.01, 6, 9.01, 2.82, 3.83};
constexpr double kProductFactor[] = {1.1, 1.21, 0.85, 0.297, 0.555, 0.685};
/// The share of a step's product that one block cannot hide behind its own loads.
constexpr double kExposed[] = {0.385, 0.192, 0.3, 0.896, 0.515, 0.205};
constexpr double kPerAccumulator[] = {39.8, 80.3, 20, 8.19, 8.29, 0.637};
constexpr double kMemoryFactor[] = {0.442, 0.364, 0.5, 0.561, 0.719, 0.77};

constexpr double kLoadOverlap = 1.19;
constexpr double kPerFmaLoad = 0.177;
constexpr double kPerWidenedLine = 0.1;
constexpr double kPerMmaLoad = 1.9;
constexpr double kGatherBytesPerCycle = 199;
constexpr double kBulkBytesPerCycle = 999;
constexpr double kNarrowAccessFactor = 1.84;
constexpr double kElementAccessFactor = 0.747;
constexpr double kBoundsCheckFactor = 2.21;
constexpr double kWindowsFactor = 3.51;
constexpr double kClusterLatency = 270;
constexpr double kPerClusterBlock = 151;
constexpr double kPerPartialSum = 0.255;
constexpr double kPerShuffledOutput = 0.0409;
constexpr double kQuantizedLatencyFactor = 1.32;

double product_cycles(const Product& product, const Tiling& tiling) {
  const double rows = real(tiling.tile_m);
  const double columns = real(tiling.tile_n);
  // Each warp reads its own rows and columns from shared memory.
  const double lines_read = rows * real(tiling.warps_n) + columns * real(tiling.warps_m);
  if (tiling.method < Method::mma) {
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

}  // namespace

Demand demand_of(const Product& product, const Tiling& tiling) {
  const int method = static_cast<int>(tiling.method);
  const double steps = real(tiling.block_steps());
  const double outputs = real(tiling.tile_m * tiling.tile_n);
  const bool is_split = tiling.split > 1;
  const double multiply = kProductFactor[method] * product_cycles(product, tiling);

  const bool shuffles = tiling.method >= Method::mma && product.packed_b.empty() &&
                        (tiling.b.transposed || tiling.method == Method::streamed);
  const double per_output = cycles_per_output(product, std::min<int64_t>(product.out_access(), 8)) +
                            (shuffles ? kPerShuffledOutput : 0);
  const double busy = steps * (overlapped(kLoadOverlap, {multiply, load_cycles(product, tiling)}) +
                               kPerStep[method]) +
                      outputs * per_output / real(tiling.split) +
                      (is_split ? kPerClusterBlock + outputs * kPerPartialSum : 0);

  const int64_t lookahead = tiling.stages == tiling.block_steps()
                                ? tiling.stages
                                : tiling.stages - (tiling.method == Method::wgmma ? 2 : 1);
  // With fewer than four warps, a block leaves some of the SM's four schedulers idle.
  const double alone = multiply * std::max(1.0, 128 / real(tiling.threads()));
  const double step =
      kLoadLatency[method] / real(lookahead) + kStepLatency[method] + kExposed[method] * alone;
  const double epilogue = kPerAccumulator[method] * outputs / real(tiling.threads()) *
                          (product.arithmetic.is_quantized() ? kQuantizedLatencyFactor : 1);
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
