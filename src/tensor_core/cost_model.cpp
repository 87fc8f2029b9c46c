#include "src/tensor_core/cost_model.hpp"

#include <algorithm>

namespace shapejit::tensor_core {

std::string Estimate::reason() const {
  return fmt::format("{} blocks, {} to an SM at once, bound by {}", blocks, resident_blocks, limit);
}

Estimate estimate(const Product& product, const Tiling& t, const Gpu& gpu) {
  const int64_t blocks = t.blocks(product);
  const int64_t resident = t.resident_blocks(product, gpu);
  const double per_sm = real(ceil_div(blocks, gpu.multiprocessors));
  const double waves = real(ceil_div(blocks, gpu.multiprocessors * resident));
  const double steps = real(product.steps() / t.split);
  const double mac = real(t.tile_m * t.tile_n * 64) / (t.wgmma ? 2048 : gpu.macs_per_cycle);
  const double load = real(t.tile_m * (product.gather_width == 1 ? 4 : 1) + t.tile_n) * 128 / 45;
  const double ahead = real(t.stages) == steps ? steps : real(t.stages - (t.wgmma ? 2 : 1));
  const double epilogue = real(t.tile_m * t.tile_n) * (t.split > 1 ? 0.2 : 0.08);
  const double busy = per_sm * (steps * std::max(mac, load) + epilogue);
  const double latency = waves * (1200 + steps * std::max(800 / ahead, 150.0) + (t.split > 1 ? 700 : 0));
  return {(std::max(busy, latency) + 0.4 * std::min(busy, latency)) / gpu.hertz + 1e-6, blocks, resident, ""};
}

}  // namespace shapejit::tensor_core
