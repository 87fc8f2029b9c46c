// What a block of a locally connected layer asks of an SM. The constants were fitted to times on an
// H200.
#include <algorithm>

#include "src/operations/local2d/cuda/tiling.hpp"

namespace shapejit::local2d {
namespace {

// For FMAs and tensor cores in local_product.cu, and then in local_weights.cu.
constexpr double kStart[] = {1710, 1580, 2140, 1490};
constexpr double kTileLatency[] = {57, 55.3, 26.9, 32.7};
constexpr double kStepLatency[] = {2.82, 1.5, 169, 567};
constexpr double kLoadLatency[] = {493, 383, 33.9, 298};
constexpr double kProductFactor[] = {0.976, 0.277, 2.4, 0.753};
constexpr double kPerOperandByte[] = {0.00631, 0.0109, 0.00185, 0.00106};
constexpr double kExposed[] = {0.225, 0.0155, 0.38, 0.0649};
constexpr double kPerOutput[] = {1.11, 0.606, 0.0806, 0.0934};
constexpr double kPerWarp[] = {52.7, 1.89, 4.3, 2.6};
// For each Pass.
constexpr double kPerWeightCopy[] = {0.335, 0.133, 0.00991};
constexpr double kMemoryFactor[] = {0.701, 0.368, 0.695};
constexpr double kPerShortRun[] = {22.1, 117, 0.737};
// With one block to an SM, with several, and with loader warps.
constexpr double kOverlap[] = {1.13, 2.38, 44};
constexpr double kLoadExposed[] = {0.78, 0.838, 0.815};

constexpr double kPerPixelCopy = 0.178;
constexpr double kPerPatchRow = 0.171;
constexpr double kPerLoadedByte = 0.000397;
constexpr double kPerWarpStep = 0.112;
constexpr double kPerPartialSum = 0.0412;
constexpr double kPerOutputRun = 1.23;
constexpr double kFirstAndLast = 0.229;
constexpr double kUnevenWarps = 1.09;
constexpr double kSmallL1 = 0.682;
constexpr double kHalfPatchLatency = 625;
constexpr double kL2Factor = 0.388;

/// The cycles of one step, and of what follows the last.
struct Phases {
  double multiply, load, finish;
  double loaded_bytes;
};

Phases phases_of(const Tiling& tiling, int64_t access, const gpu::Architecture& gpu, int way) {
  const Work& work = tiling.work;
  const bool of_weights = work.pass == Pass::backward_weights;
  const double size = real(work.element_bytes);
  const double images = real(tiling.tile_n);
  const double filters = real(tiling.tile_k);
  const double positions = real(tiling.positions);
  const double weights = positions * real(tiling.depth()) * filters;
  const double copy_weights = kPerWeightCopy[static_cast<int>(work.pass)] * weights / real(access);

  const double rate = tiling.tensor_cores && size == 2 ? gpu.macs_per_cycle : gpu.fmas_per_cycle;
  const double multiply = positions * real(tiling.padded_depth()) *
                          (kProductFactor[way] * images * filters / rate +
                           kPerOperandByte[way] * (images + filters) * size);

  const double pixels =
      images * (real(tiling.patch_pixels()) + (of_weights ? positions * filters : 0));
  const double rows =
      images * (real(tiling.chunk_c * tiling.chunk_taps.h) + (of_weights ? filters : 0));
  // A row of a patch wastes most of a sector.
  const double bytes = (pixels + (of_weights ? 0 : weights)) * size + rows * 28;
  const double load = kPerPixelCopy * pixels + kPerPatchRow * rows + kPerLoadedByte * bytes +
                      (of_weights ? 0 : copy_weights);

  const double finish = of_weights ? kPerOutput[way] * weights + copy_weights
                                   : positions * images * filters *
                                         (kPerOutput[way] + kPerPartialSum * real(tiling.warps_d) +
                                          kPerOutputRun / positions);
  return {multiply, load, finish, bytes};
}

/// The weights that lie side by side.
int64_t run_of(const Tiling& tiling) {
  if (tiling.work.pass == Pass::backward_data) return tiling.chunk_c;
  return tiling.tile_k < tiling.work.filters ? tiling.tile_k : tiling.tile_k * tiling.depth();
}

}  // namespace

gpu::Demand demand_of(const Tiling& tiling, int64_t access, const gpu::Architecture& gpu) {
  const Work& work = tiling.work;
  const int pass = static_cast<int>(work.pass);
  const int way = (work.pass == Pass::backward_weights ? 2 : 0) + (tiling.tensor_cores ? 1 : 0);
  Phases phases = phases_of(tiling, access, gpu, way);

  const int64_t together =
      std::min(tiling.resident, ceil_div(tiling.blocks(), gpu.multiprocessors));
  const int64_t warps = tiling.threads() / 32;
  // An SM has four schedulers, and short copies need room in what shared memory leaves of L1.
  phases.multiply *=
      1 + kUnevenWarps * (real(round_up(warps * together, 4)) / real(warps * together) - 1);
  const double fullness = real(together * tiling.shared_bytes()) / real(gpu.shared_bytes);
  phases.load *= 1 + kSmallL1 * fullness * fullness * fullness;

  const int company = tiling.loader_warps > 0 ? 2 : together > 1 ? 1 : 0;
  const double steps = real(tiling.steps());
  const double step = gpu::overlapped(kOverlap[company], {phases.multiply, phases.load}) +
                      kPerWarpStep * real(warps);
  const int64_t lookahead = tiling.stages >= tiling.steps() ? tiling.stages : tiling.stages - 1;
  const double step_latency =
      kStepLatency[way] + kLoadLatency[way] / real(lookahead) +
      (work.element_bytes == 2 ? kHalfPatchLatency : 0) +
      4 * kExposed[way] * phases.multiply / real(warps) +
      4 * kLoadExposed[company] * phases.load / real(company == 2 ? tiling.loader_warps : warps);
  return {.tiles = tiling.blocks(),
          .resident = tiling.resident,
          .start = kStart[way] + kFirstAndLast * real(together) * (phases.load + phases.multiply),
          .busy = steps * step + phases.finish + kPerWarp[way] * real(warps),
          .latency = kTileLatency[way] + steps * step_latency +
                     4 * kExposed[way] * phases.finish / real(warps),
          .l2_bytes = kL2Factor * steps * phases.loaded_bytes,
          .memory_factor = kMemoryFactor[pass] *
                           (1 + kPerShortRun[pass] / real(run_of(tiling) * work.element_bytes))};
}

}  // namespace shapejit::local2d
