#include "src/targets/gpu/cost_model.hpp"

#include <algorithm>
#include <cmath>

namespace shapejit::gpu {
namespace {

constexpr double kOverlap = 1.22;
constexpr double kL2BytesPerCycle = 313;
constexpr double kPerOutput = 0.0156;
constexpr double kPerQuantizedOutput = 0.0765;
constexpr double kPerStore = 0.216;

}  // namespace

double overlapped(double power, std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, power);
  return std::pow(sum, 1 / power);
}

double cycles_per_output(const Product& product, int64_t access) {
  const bool quantizes = is_quantized(product.arithmetic.out);
  return (quantizes ? kPerQuantizedOutput : kPerOutput) + kPerStore / real(access) +
         real(product.arithmetic.formula_cost.operations) / product.gpu.fmas_per_cycle;
}

Estimate estimate(const Architecture& gpu, double memory_bytes, const Demand& demand) {
  // A cluster stays within one group of about 16 SMs, which leaves a few of them idle.
  const int64_t sms = demand.cluster > 2 ? gpu.multiprocessors * 10 / 11 : gpu.multiprocessors;
  const int64_t tiles_per_wave =
      sms * (16 * demand.resident / demand.cluster) * demand.cluster / 16;
  const double busy = real(ceil_div(demand.tiles, sms)) * demand.busy;
  const double latency = real(ceil_div(demand.tiles, tiles_per_wave)) * demand.latency;
  const double memory =
      std::max(demand.memory_factor * memory_bytes / gpu.memory_bytes_per_second * gpu.hertz,
               real(demand.tiles) * demand.l2_bytes / real(gpu.multiprocessors) / kL2BytesPerCycle);
  const char* limit = memory > std::max(busy, latency) ? "memory"
                      : busy > latency                 ? "the SM's pipes"
                                                       : "latency";
  return {(demand.start + overlapped(kOverlap, {busy, latency, memory})) / gpu.hertz, limit};
}

}  // namespace shapejit::gpu
