// The time of a tiling.
#include <cmath>

#include "src/operations/linear/cuda/tiling.hpp"

namespace shapejit::linear {

double seconds_of(const Tiling& t, const Layer& layer) {
  const Linear& op = layer.op;
  const auto& gpu = layer.gpu;
  const double mean = real(op.m) / real(layer.matrices());
  const double matrices = op.experts == 0 ? 1 : real(op.experts) * (1 - std::exp(-mean));
  const double token_tiles =
      op.experts == 0 ? real(ceil_div(op.m, t.tokens))
                      : matrices * std::max(1.0, (mean + std::sqrt(mean)) / real(t.tokens) + 0.3);
  const double blocks = token_tiles * real(ceil_div(op.n, t.columns) * t.split);
  const double busiest = std::ceil(blocks / real(gpu.multiprocessors));
  const double together = std::min(busiest, real(t.resident(layer)));
  const double lines = real(ceil_div(t.steps(layer), t.split) * t.lines);
  const double runs = real(t.columns / 16 * layer.halves());
  const double tensor = runs * 16 * 64 *
                        (t.uses_wgmma ? real(std::max<int64_t>(t.tokens, 32)) / 2048
                                      : real(t.tokens) / gpu.macs_per_cycle);
  const double warps = together * real(t.threads()) / 32;
  const double widening = layer.is_low_bit() ? runs * 20 * (1 + 4 / warps) : 0;
  const double loading = (runs * real(layer.lines_of_16_columns()) + real(t.held_tokens(layer))) *
                             128 / (t.uses_tma ? 50 : 20) +
                         (t.uses_wgmma ? 0 : real(t.warps_n * t.tokens));
  const double memory = matrices * real(layer.halves() * op.n) / 16 *
                        real(layer.lines() * layer.lines_of_16_columns()) * 128 /
                        gpu.memory_bytes_per_second;
  const double own =
      busiest *
      (lines * (std::max({tensor, widening, loading}) + 0.2 * (tensor + widening + loading)) +
       runs * real(t.held_tokens(layer))) /
      gpu.hertz;
  const double waiting = std::ceil(busiest / together) * lines / real(t.lines * t.stages) * 0.8e-6;
  return 1.5e-6 + (t.split > 1 ? 0.5e-6 * real(t.split) : 0) + (t.resident(layer) == 1 ? 1e-6 : 0) +
         (layer.is_fp8() && !t.has_tokens_first ? 0.05 * own : 0) +
         std::max({memory, own, waiting}) + 0.1 * (memory + own + waiting);
}

}  // namespace shapejit::linear
