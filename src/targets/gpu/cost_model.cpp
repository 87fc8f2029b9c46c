#include "src/targets/gpu/cost_model.hpp"

#include <algorithm>
#include <cmath>

namespace shapejit::gpu {
namespace {

constexpr double kL2BytesPerCycle = 313;

}  // namespace

Costs& costs() {
  static Costs values{
#include "src/targets/gpu/cards/hopper.inc"
  };
  return values;
}

double workspace_traffic(double bytes) {
  return bytes * std::min(1.0, costs().cached_share + bytes / (costs().cached_megabytes * 1e6));
}

double overlapped(double power, std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, power);
  return std::pow(sum, 1 / power);
}

double split_sectors(const Product& product, int64_t run) {
  const View& y = product.y;
  const int64_t length = y.strides.c == 1 ? y.extents.c : y.rows();
  return real(product.parts()) * real(y.rows()) * real(y.extents.c) / real(std::min(run, length)) *
         y.share_of_split_runs(kSectorBytes);
}

double cycles_per_output(const Product& product, int64_t access) {
  const bool quantizes = is_quantized(product.arithmetic.out);
  return (quantizes ? costs().quantized_output : costs().output) + costs().store / real(access) +
         real(product.arithmetic.formula_cost.operations) / product.gpu.fmas_per_cycle;
}

double cycles_per_exchanged_output(const Product& product) {
  return cycles_per_output(product, 8) +
         costs().tiled.exchanged_output / real(std::min<int64_t>(product.out_access(), 4));
}

Estimate estimate(const Architecture& gpu, double memory_bytes, const Demand& demand) {
  // A cluster stays within one group of about 16 SMs, which leaves a few of them idle.
  const int64_t sms = demand.cluster > 2 ? gpu.multiprocessors * 10 / 11 : gpu.multiprocessors;
  const int64_t tiles_per_wave =
      sms * (16 * demand.resident / demand.cluster) * demand.cluster / 16;
  const double busy = real(ceil_div(demand.tiles, sms)) * demand.busy;
  const double latency = real(ceil_div(demand.tiles, tiles_per_wave)) * demand.latency;
  const double memory =
      std::max((demand.memory_factor * memory_bytes + costs().split_sector * demand.split_sectors) /
                   gpu.memory_bytes_per_second * gpu.hertz,
               real(demand.tiles) * demand.l2_bytes / real(gpu.multiprocessors) / kL2BytesPerCycle);
  const char* limit = memory > std::max(busy, latency) ? "memory"
                      : busy > latency                 ? "the SM's pipes"
                                                       : "latency";
  return {(demand.start + overlapped(demand.overlap, {busy, latency, memory})) / gpu.hertz, limit};
}

}  // namespace shapejit::gpu
