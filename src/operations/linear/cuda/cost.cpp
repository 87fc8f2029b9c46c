// The time of a tiling: the longest, roughly, of an SM's pipes, one block's latencies, and memory.
#include <cmath>

#include "src/operations/linear/cuda/tiling.hpp"
#include "src/targets/gpu/cost_model.hpp"
#include "src/targets/gpu/costs.hpp"

namespace shapejit::linear {
namespace {

/// What a routing at random is expected to give.
struct Routing {
  Routing(const Tiling& tiling, const Linear& op)
      : token_tiles(real(ceil_div(op.m, tiling.tokens))) {
    if (op.experts == 0) return;
    const double mean = real(op.m) / real(op.experts);
    matrices = real(op.experts) * (1 - std::exp(-mean));
    token_tiles = matrices * std::max(1.0, (mean + std::sqrt(mean)) / real(tiling.tokens) + 0.3);
  }

  double matrices = 1;  ///< Those that have a token.
  double token_tiles;
};

/// In cycles.
struct Times {
  double pipes, latency;
};

const gpu::Costs::OfLinearMethod& costs_of_method(const Tiling& tiling) {
  const gpu::Costs& all = gpu::costs();
  return tiling.has_tokens_first ? all.linear_tokens_first
         : tiling.uses_wgmma     ? all.linear_wgmma
                                 : all.linear_mma;
}

double weight_lines(const Tiling& tiling, const Layer& layer) {
  return real(layer.halves() * tiling.columns / 16 * layer.lines_of_16_columns());
}

Times of_a_line(const Tiling& tiling, const Layer& layer) {
  const auto& costs = gpu::costs().linear;
  const auto& own = costs_of_method(tiling);
  const Linear& op = layer.op;
  const double bands = real(layer.halves() * tiling.columns / 16);
  const double sums = bands * 16 * real(tiling.tokens);
  const double widening = !layer.is_low_bit() ? 0
                                              : bands * own.widened_band *
                                                    (op.group == 32 ? costs.short_groups : 1) *
                                                    (op.zeros ? costs.zeros : 1);
  const double promotion = !layer.is_fp8() ? 0 : sums * (op.group == 0 ? own.promoted : own.scaled);
  const double products = bands * own.band + sums * own.product;
  const double loads = (weight_lines(tiling, layer) * costs.weight_line +
                        real(tiling.held_tokens(layer)) * costs.token_line) *
                       (tiling.uses_tma ? 1 : costs.gathered);
  const double of_x = real(tiling.warps_n * tiling.tokens) * own.token_read;
  return {gpu::overlapped(costs.pipe_overlap, {products + of_x, widening + promotion, loads}),
          own.line_latency / real(tiling.warps_k) +
              (own.product_latency * products + own.scalar_latency * (widening + promotion)) /
                  real(tiling.warps_n * tiling.warps_k)};
}

Times of_a_tile(const Tiling& tiling, const Layer& layer) {
  const auto& costs = gpu::costs().linear;
  const auto& own = costs_of_method(tiling);
  const double steps = real(ceil_div(tiling.steps(layer), tiling.split));
  const double lines = steps * real(tiling.lines);
  const Times line = of_a_line(tiling, layer);
  const double outputs = real(layer.halves() * tiling.columns * tiling.held_tokens(layer));
  const double finish =
      outputs * (tiling.slices() == 1
                     ? own.output
                     : real(tiling.warps_k) * (tiling.split > 1 ? costs.remote_sum : costs.sum));
  // A stage that is being multiplied is not being loaded, and wgmma frees its own a step late.
  const double loading_stages =
      std::max(real(tiling.stages) - (steps <= real(tiling.stages)           ? 0
                                      : tiling.uses_wgmma && !layer.is_fp8() ? 1.5
                                                                             : 0.5),
               0.5);
  const double of_block = tiling.slices() == 1 ? 0
                          : tiling.split == 1  ? costs.block_latency
                                               : costs.cluster_latency;
  return {lines * line.pipes + steps * costs.step + finish + costs.tile,
          gpu::overlapped(costs.latency_overlap, {lines * line.latency + steps * own.step_latency,
                                                  steps / loading_stages * costs.load_latency}) +
              finish * costs.finish_latency / real(tiling.threads()) + of_block};
}

}  // namespace

double seconds_of(const Tiling& tiling, const Layer& layer) {
  const auto& costs = gpu::costs().linear;
  const auto& gpu = layer.gpu;
  const Routing routing(tiling, layer.op);
  const double column_tiles = real(ceil_div(layer.op.n, tiling.columns));
  const double blocks = routing.token_tiles * column_tiles * real(tiling.split);
  // A cluster lies in one group of SMs, so large ones leave some of each group unused.
  const double multiprocessors = real(gpu.multiprocessors) * (tiling.split > 2 ? 0.91 : 1);
  const double busiest = std::ceil(blocks / multiprocessors);
  const double resident = real(tiling.resident(layer));
  const Times tile = of_a_tile(tiling, layer);
  const double memory = routing.matrices * column_tiles * weight_lines(tiling, layer) *
                        real(layer.lines() * layout::kLineBytes) / gpu.memory_bytes_per_second *
                        gpu.hertz;
  // With room beside this kernel, the next one starts early.
  const double start = 2 * busiest <= resident ? costs.early_start
                       : resident > 1          ? costs.start
                                               : costs.lone_start;
  return (start + real(tiling.split - 1) * costs.cluster_block +
          gpu::overlapped(costs.overlap,
                          {busiest * tile.pipes, std::ceil(busiest / resident) * tile.latency,
                           memory * costs.memory})) /
         gpu.hertz;
}

}  // namespace shapejit::linear
