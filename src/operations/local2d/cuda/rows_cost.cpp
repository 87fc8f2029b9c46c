// What a block of local_rows.cu asks of an SM. The constants were fitted to times on an H200.
#include "src/operations/local2d/cuda/layer_plan.hpp"
#include "src/operations/local2d/cuda/rows.hpp"

namespace shapejit::local2d {
namespace {

// For FMAs, and for tensor cores.
constexpr double kStart[] = {1480, 1880};
constexpr double kEarlyGain[] = {617, 101};
constexpr double kPerProduct[] = {0.0608, 0.11};
constexpr double kPerRead[] = {2.52, 0.212};
constexpr double kPerTap[] = {2.06, 21.9};
constexpr double kExposed[] = {0.194, 1.7};
constexpr double kStepLatency[] = {701, 76};
constexpr double kTileLatency[] = {122, 204};
constexpr double kPerWarpStep[] = {2.44, 1.86};
constexpr double kPerWarp[] = {6.69, 11.1};
constexpr double kFirstLoad[] = {1.66, 0.888};
constexpr double kOverlap[] = {4.75, 1.95};
constexpr double kMemoryFactor[] = {0.943, 0.962};
constexpr double kL2Factor[] = {5.73, 7.04};
constexpr double kPerOutput[] = {0.286, 0.0877};

constexpr double kPerPixel = 0.0859;
constexpr double kPerPatchRow = 0.498;
constexpr double kPerWeight = 0.00485;
constexpr double kPerWeightRun = 0.0993;
constexpr double kPerShortRun = 16.5;
constexpr double kPerPartialSum = 0.276;
constexpr double kPerOutputRun = 0.457;
constexpr double kUnevenWarps = 1.08;
constexpr double kLoadExposed = 0.312;

}  // namespace

gpu::Demand demand_of(const RowTiling& tiling, const gpu::Architecture& gpu) {
  const int way = tiling.tensor_cores ? 1 : 0;
  const int64_t together =
      std::min(tiling.resident, ceil_div(tiling.blocks(), gpu.multiprocessors));
  const double warps = real(tiling.warps());
  const double images = real(tiling.tile_n);
  const double filters = real(tiling.tile_k);
  const double steps = real(tiling.steps());

  // Of one step. An SM has four schedulers.
  const double products = tiling.tensor_cores ? images * filters : images * 128;
  const double one_warp = real(tiling.turns * tiling.work.taps.w) *
                          (kPerProduct[way] * products + kPerRead[way] * images + kPerTap[way]);
  const double unevenness =
      real(round_up(tiling.warps() * together, 4)) / (warps * real(together)) - 1;
  const double multiply = one_warp * warps / 4 * (1 + kUnevenWarps * unevenness);
  const double pixels = real(tiling.patch_words()) * images;
  const double weights = warps * 32 * real(tiling.weights());
  const double load = kPerPixel * pixels + kPerPatchRow * real(tiling.rows()) * images +
                      (kPerWeight + kPerWeightRun / filters) * weights;

  const double finish = real(tiling.positions) * images * filters *
                        (kPerOutput[way] + kPerPartialSum * real(tiling.warps_d) +
                         kPerOutputRun / real(tiling.positions));
  const bool is_early = starts_next_early(tiling.blocks(), tiling.resident, gpu.multiprocessors);
  const bool splits_runs = tiling.tile_k < tiling.work.filters;
  return {
      .tiles = tiling.blocks(),
      .resident = tiling.resident,
      .start =
          kStart[way] - (is_early ? kEarlyGain[way] : 0) + kFirstLoad[way] * real(together) * load,
      .busy =
          steps * (gpu::overlapped(kOverlap[way], {multiply, load}) + kPerWarpStep[way] * warps) +
          finish + kPerWarp[way] * warps,
      .latency = kTileLatency[way] + steps * (kStepLatency[way] + kExposed[way] * one_warp +
                                              kLoadExposed * 4 * load / warps),
      .l2_bytes = kL2Factor[way] * steps * (weights + pixels) * 4,
      .memory_factor = kMemoryFactor[way] * (1 + (splits_runs ? kPerShortRun / (filters * 4) : 0))};
}

}  // namespace shapejit::local2d
