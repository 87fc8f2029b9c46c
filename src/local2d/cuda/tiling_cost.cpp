// What a block of a locally connected layer asks of an SM. src/gpu/cost_model.hpp says where the
// constants come from.
#include <algorithm>

#include "src/local2d/cuda/tiling.hpp"

namespace shapejit::local2d {
namespace {

// For FMAs and tensor cores in local_product.cu, and then in local_weights.cu.
constexpr double kStart[] = {1820, 1450, 2300, 1620};
constexpr double kTileLatency[] = {551, 74, 41, 59.8};
constexpr double kStepLatency[] = {3.79, 3.7, 143, 84.6};
constexpr double kLoadLatency[] = {364, 139, 47.8, 236};
constexpr double kProductFactor[] = {0.601, 0.0299, 1.64, 0.269};
constexpr double kPerOperandByte[] = {0.00393, 0.00886, 0.000795, 0.00453};
constexpr double kExposed[] = {0.317, 0.842, 0.494, 0.321};
constexpr double kPerOutput[] = {1.03, 0.531, 0.135, 0.131};
constexpr double kMemoryFactor[] = {0.939, 0.681, 0.25, 0.437};

constexpr double kLoneOverlap = 0.595;
constexpr double kBlocksOverlap = 0.679;
constexpr double kLoadersOverlap = 1.8;
constexpr double kPerWarpStep = 0.498;
constexpr double kLoaderExposed = 0.3;
constexpr double kFirstLoadExposed = 1.21;
constexpr double kPerPixelCopy = 0.115;
constexpr double kPerPatchRow = 0.137;
constexpr double kPerWeightCopy = 0.182;
constexpr double kPerPartialSum = 0.0157;
constexpr double kPerOutputRun = 1.17;
constexpr double kPerShortRow = 15.1;
constexpr double kHalfPatchLatency = 497;

}  // namespace

gpu::Demand demand_of(const Tiling& tiling, int64_t access, const gpu::Architecture& gpu) {
  const Work& work = tiling.work;
  const bool of_weights = work.pass == Pass::backward_weights;
  const bool is_half = work.element_bytes == 2;
  const int way = (of_weights ? 2 : 0) + (tiling.tensor_cores ? 1 : 0);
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
  const double overlap = tiling.loader_warps > 0 ? kLoadersOverlap
                         : tiling.resident > 1 && tiling.blocks() > gpu.multiprocessors
                             ? kBlocksOverlap
                             : kLoneOverlap;
  const double busy = steps * (gpu::overlapped(overlap, {multiply, load}) +
                               kPerWarpStep * real(tiling.threads()) / 32) +
                      finish;
  const double loading =
      tiling.loader_warps > 0 ? kLoaderExposed * steps * load / real(tiling.loader_warps) : 0;
  const double first_load = kFirstLoadExposed * load;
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
          .latency = kTileLatency[way] + steps * step + loading + first_load +
                     kExposed[way] * busy * 128 / real(tiling.threads()),
          .l2_bytes = steps * (pixels * images + (of_weights ? 0 : weights)) * size,
          .memory_factor = kMemoryFactor[way] * (1 + kPerShortRow / (real(run) * size))};
}

}  // namespace shapejit::local2d
