// What a block of a locally connected layer asks of an SM. src/gpu/cost_model.hpp says where the
// constants come from.
#include <algorithm>

#include "src/local2d/cuda/tiling.hpp"

namespace shapejit::local2d {
namespace {

// For FMAs, tensor cores, and the weights' gradient.
constexpr double kStart[] = {2000, 2000, 2000};
constexpr double kTileLatency[] = {300, 300, 300};
constexpr double kStepLatency[] = {100, 100, 100};
constexpr double kLoadLatency[] = {600, 600, 600};
constexpr double kProductFactor[] = {1.3, 1.1, 1.4};
constexpr double kPerOperandByte[] = {0.005, 0.005, 0.005};
constexpr double kExposed[] = {0.7, 0.7, 0.7};
constexpr double kPerOutput[] = {0.1, 0.1, 0.02};
constexpr double kMemoryFactor[] = {0.8, 0.8, 0.8};

constexpr double kPerPixelCopy = 0.1;
constexpr double kPerPatchRow = 0.5;
constexpr double kPerWeightCopy = 0.15;
constexpr double kPerPartialSum = 0.05;
constexpr double kPerOutputRun = 0.5;
constexpr double kPerShortRow = 8;
constexpr double kHalfPatchLatency = 300;

}  // namespace

gpu::Demand demand_of(const Tiling& tiling, int64_t access, const gpu::Architecture& gpu) {
  const Work& work = tiling.work;
  const bool of_weights = work.pass == Pass::backward_weights;
  const bool is_half = work.element_bytes == 2;
  const int way = of_weights ? 2 : tiling.tensor_cores ? 1 : 0;
  const double size = real(work.element_bytes);
  const double images = real(tiling.tile_n);
  const double filters = real(tiling.tile_k);
  const double rows = real(tiling.positions * tiling.padded_depth());
  const double weights = real(tiling.positions * tiling.depth()) * filters;

  const double rate = tiling.tensor_cores && is_half ? gpu.macs_per_cycle : gpu.fmas_per_cycle;
  const double multiply = rows * (kProductFactor[way] * images * filters / rate +
                                  kPerOperandByte[way] * (images + filters) * size);
  const double pixels =
      real(tiling.patch_pixels() + (of_weights ? tiling.positions * tiling.tile_k : 0));
  const double patch_rows =
      real(tiling.chunk_c * tiling.chunk_taps.h + (of_weights ? tiling.tile_k : 0));
  const double load = images * (kPerPixelCopy * pixels + kPerPatchRow * patch_rows) +
                      (of_weights ? 0 : kPerWeightCopy * weights / real(access));
  const double outputs = of_weights ? weights : real(tiling.positions) * images * filters;
  const double finish =
      outputs * (kPerOutput[way] + (of_weights ? 0
                                               : kPerPartialSum * real(tiling.warps_d) +
                                                     kPerOutputRun / real(tiling.positions)));

  const double steps = real(tiling.steps());
  const double busy = steps * (multiply + load) + finish;
  const int64_t lookahead = tiling.stages >= tiling.steps() ? tiling.stages : tiling.stages - 1;
  const double step =
      kStepLatency[way] + kLoadLatency[way] / real(lookahead) + (is_half ? kHalfPatchLatency : 0);
  const int64_t run = work.pass == Pass::backward_data ? tiling.chunk_c
                      : tiling.tile_k < work.filters   ? tiling.tile_k
                                                       : tiling.tile_k * tiling.depth();
  return {.tiles = tiling.blocks(),
          .resident = tiling.resident,
          .start = kStart[way],
          .busy = busy,
          .latency = kTileLatency[way] + steps * step +
                     kExposed[way] * busy * 128 / real(tiling.threads()),
          .l2_bytes = steps * (pixels * images + (of_weights ? 0 : weights)) * size,
          .memory_factor = kMemoryFactor[way] * (1 + kPerShortRow / (real(run) * size))};
}

}  // namespace shapejit::local2d
