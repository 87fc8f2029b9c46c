#include "src/tensor_core/cost_model.hpp"

#include <algorithm>
#include <cmath>

namespace shapejit::tensor_core {
namespace {

// In SM cycles. Fitted to the times of 48 tilings each of 105 layers on an H200: ResNet-50's at
// three batch sizes, and random ones. There, the first choice is within 4% of the best on average.
constexpr double kLaunch = 1490;
constexpr double kBlockLatency = 160;
constexpr double kLoadLatency = 500;
constexpr double kStepLatency = 215;
constexpr double kPerAccumulator = 12.5;
constexpr double kClusterLatency = 210;
constexpr double kPerClusterBlock = 610;
constexpr double kPerPartialSum = 0.2;
constexpr double kPerOutput = 0.044;
constexpr double kPerMmaStep = 39;
constexpr double kGatherBytesPerCycle = 82;
constexpr double kElementGatherFactor = 0.5;
constexpr double kBoundsCheckFactor = 1.8;
/// The share of a step's product that the block's own loads do not hide.
constexpr double kMmaExposed = 0.61;
constexpr double kWgmmaExposed = 0.22;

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

/// How long one block keeps its SM's pipes in use.
double busy_cycles(const Product& product, const Tiling& tiling, const Gpu& gpu) {
  const double accesses = 8 / real(product.gather_width) *
                          (product.gather_width == 1 ? kElementGatherFactor : 1) *
                          (product.checks_bounds ? kBoundsCheckFactor : 1);
  const double gather =
      real(tiling.tile_m * kStepDepth * kElementBytes) * accesses / kGatherBytesPerCycle;
  const double step =
      overlapped(1.34, {product_cycles(tiling, gpu), gather}) + (tiling.wgmma ? 0 : kPerMmaStep);
  const double outputs = real(tiling.tile_m * tiling.tile_n);
  return (real(product.steps()) * step + outputs * kPerOutput) / real(tiling.split) +
         (tiling.split > 1 ? kPerClusterBlock + outputs * kPerPartialSum : 0);
}

/// How long one block takes when only its own latencies hold it up.
double latency_cycles(const Product& product, const Tiling& tiling, const Gpu& gpu) {
  const int64_t steps = product.steps() / tiling.split;
  const int64_t lookahead = tiling.stages == steps ? steps : tiling.stages - (tiling.wgmma ? 2 : 1);
  const double step = kLoadLatency / real(lookahead) + kStepLatency +
                      (tiling.wgmma ? kWgmmaExposed : kMmaExposed) * product_cycles(tiling, gpu);
  return kBlockLatency + real(steps) * step +
         kPerAccumulator * real(tiling.tile_m * tiling.tile_n) / real(tiling.threads()) +
         (tiling.split > 1 ? kClusterLatency : 0);
}

double memory_cycles(const Product& product, const Gpu& gpu) {
  const double rows = real(product.rows);
  const double reduction = real(product.reduction);
  const double bytes = std::min(product.input_bytes, rows * reduction * kElementBytes) +
                       (rows + reduction) * real(product.columns) * kElementBytes;
  return bytes / gpu.memory_bytes_per_second * gpu.hertz;
}

}  // namespace

std::string Estimate::reason() const {
  return fmt::format("{} blocks, {} to an SM at once, bound by {}", blocks, resident_blocks, limit);
}

Estimate estimate(const Product& product, const Tiling& tiling, const Gpu& gpu) {
  const int64_t blocks = tiling.blocks(product);
  const int64_t resident = tiling.resident_blocks(product, gpu);
  // A cluster stays within one group of about 16 SMs, which leaves a few of them idle.
  const int64_t cluster_sms = gpu.multiprocessors * 10 / 11;
  const int64_t blocks_per_sm =
      ceil_div(blocks, tiling.split > 2 ? cluster_sms : gpu.multiprocessors);
  const int64_t blocks_per_wave =
      tiling.split > 1 ? cluster_sms * (16 * resident / tiling.split) / 16 * tiling.split
                       : gpu.multiprocessors * resident;
  const double busy = real(blocks_per_sm) * busy_cycles(product, tiling, gpu);
  const double latency =
      real(ceil_div(blocks, blocks_per_wave)) * latency_cycles(product, tiling, gpu);
  const double memory = memory_cycles(product, gpu);
  const char* limit = memory > std::max(busy, latency) ? "memory"
                      : busy > latency                 ? "the SM's pipes"
                                                       : "latency";
  return {(kLaunch + overlapped(1.53, {busy, latency, memory})) / gpu.hertz, blocks, resident,
          limit};
}

}  // namespace shapejit::tensor_core
