#include "src/tensor_core/cost_model.hpp"

#include <algorithm>
#include <cmath>

namespace shapejit::tensor_core {
namespace {

// In SM cycles. Fitted by least squares to the times of many tilings of many layers on an H200.
constexpr double kLaunch = 1900;
constexpr double kBlockStart = 500;
constexpr double kLoadLatency = 730;
constexpr double kStepLatency = 285;
constexpr double kPerAccess = 3.5;
constexpr double kBytesOfAPerCycle = 60;
constexpr double kBytesOfBPerCycle = 200;
constexpr double kElementAccessFactor = 0.6;
constexpr double kBoundsCheckFactor = 1.3;
constexpr double kPerOutput = 0.09;
constexpr double kPerAccumulator = 2.5;
constexpr double kClusterLatency = 900;
constexpr double kPerPartialSum = 0.22;
constexpr double kMmaExposed = 0.7;

/// The time of things that overlap, but not perfectly: a norm between their sum and their maximum.
double overlapped(double power, std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, power);
  return std::pow(sum, 1 / power);
}

double product_cycles(const Tiling& tiling, const Gpu& gpu) {
  const double rows = real(tiling.tile_m);
  const double columns = real(tiling.tile_n);
  if (!tiling.wgmma) return rows * columns * kStepDepth / gpu.macs_per_cycle;
  // Each 64 x n x 16 wgmma takes n / 2 cycles, or longer to read its operands at 128 bytes a cycle.
  return rows / 16 * std::max(columns / 2, 16 + columns / 4);
}

}  // namespace

std::string Estimate::reason() const {
  return fmt::format("{} blocks, {} to an SM at once, bound by {}", blocks, resident_blocks, limit);
}

Estimate estimate(const Product& product, const Tiling& tiling, const Gpu& gpu) {
  const int64_t blocks = tiling.blocks(product);
  const int64_t resident = tiling.resident_blocks(product, gpu);
  // A cluster stays within one group of SMs, so large ones leave a few SMs idle.
  const int64_t usable_sms = tiling.split > 2 ? gpu.multiprocessors * 9 / 10 : gpu.multiprocessors;
  const int64_t blocks_per_sm = ceil_div(blocks, usable_sms);
  const int64_t block_steps = product.steps() / tiling.split;
  const double steps = real(block_steps);
  const double outputs = real(tiling.tile_m * tiling.tile_n);
  const double row_bytes = kStepDepth * kElementBytes;
  const double accesses = 8 / real(product.gather_width) * (product.gather_width == 1 ? kElementAccessFactor : 1) *
                          (product.checks_bounds ? kBoundsCheckFactor : 1);
  const double multiply = product_cycles(tiling, gpu);

  // How long the busiest SM's pipes are in use.
  const double load = row_bytes * (real(tiling.tile_m) * accesses / kBytesOfAPerCycle + real(tiling.tile_n) / kBytesOfBPerCycle);
  const double store = outputs * (kPerOutput / real(tiling.split) + (tiling.split > 1 ? kPerPartialSum : 0));
  const double busy = real(blocks_per_sm) * (steps * overlapped(2.5, {multiply, load}) + store);

  // How long its waves of blocks would take if only their own latencies held them up.
  const double lookahead = real(tiling.stages == block_steps ? block_steps : tiling.stages - (tiling.wgmma ? 2 : 1));
  const double step = std::max(kLoadLatency / lookahead, kStepLatency + (tiling.wgmma ? 0 : kMmaExposed * multiply)) +
                      kPerAccess * accesses * real(tiling.tile_m * 8) / real(tiling.threads());
  const double latency = real(ceil_div(blocks_per_sm, resident)) *
                         (kBlockStart + steps * step + kPerAccumulator * outputs / real(tiling.threads()) +
                          (tiling.split > 1 ? kClusterLatency : 0));

  const double rows = real(product.rows);
  const double reduction = real(product.reduction);
  const double bytes = std::min(product.input_bytes, rows * reduction * kElementBytes) +
                       (rows + reduction) * real(product.columns) * kElementBytes;
  const double memory = bytes / gpu.memory_bytes_per_second * gpu.hertz;

  const char* limit = memory > std::max(busy, latency) ? "memory" : busy > latency ? "the SM's pipes" : "latency";
  return {(kLaunch + overlapped(1.5, {busy, latency, memory})) / gpu.hertz, blocks, resident, limit};
}

}  // namespace shapejit::tensor_core
