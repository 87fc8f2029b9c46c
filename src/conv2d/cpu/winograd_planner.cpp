#include <algorithm>

#include "src/conv2d/cpu/winograd.hpp"

namespace shapejit::conv2d {
namespace {

struct Cycles {
  double transforms, products, fetches;

  double total() const {
    return transforms + std::max(products, fetches) + 0.2 * std::min(products, fetches);
  }
};

Cycles estimate(const WinogradBlocking& b) {
  const Conv2d& conv = b.geometry.conv;
  const double tiles = real(b.tiles.total);
  const double positions = real(b.positions());
  const double in_vectors = real(ceil_div(conv.x.c, b.cpu.lanes));
  const double out_vectors = real(ceil_div(conv.k, b.cpu.lanes));
  const double transforms = tiles * positions * (in_vectors + out_vectors) * 5;
  const double products =
      tiles * positions * real(conv.x.c) * out_vectors / CpuModel::kFmasPerCycle;
  const double packed = real(b.packed_floats()) * 4;
  const double scratch = real(b.input_floats() + b.product_floats()) * 4;
  const double fetches =
      real(b.tiles.count()) * (CpuModel::fetch_cycles(packed, packed) +
                               CpuModel::fetch_cycles(scratch * real(b.filters.count()), scratch));
  return {transforms, products, fetches};
}

class WinogradPlan final : public Plan {
 public:
  explicit WinogradPlan(const WinogradBlocking& blocking)
      : blocking_(blocking), cycles_(estimate(blocking)) {}

  std::string name() const override {
    return fmt::format("winograd{} tiles={} filters={}", blocking_.outputs, blocking_.tiles.part,
                       blocking_.filters.part);
  }

  double estimated_seconds() const override { return cycles_.total() / CpuModel::kHertz; }

  std::string reason() const override {
    return fmt::format(
        "kilocycles: {:.0f} in transforms, {:.0f} in products, {:.0f} fetching beside them",
        cycles_.transforms / 1e3, cycles_.products / 1e3, cycles_.fetches / 1e3);
  }

  std::unique_ptr<Executable> load(const Code& /*code*/, Listings* listings) const override {
    return emit_winograd(blocking_, useful_threads(estimated_seconds(), blocking_.items()),
                         listings);
  }

 private:
  WinogradBlocking blocking_;
  Cycles cycles_;
};

}  // namespace

void add_winograd_plans(const Geometry& geometry, int outputs, const CpuModel& cpu, Plans& plans) {
  const int64_t tile_rows = x86::max_tile_rows(cpu.isa, WinogradBlocking::kPanelVectors);
  const int64_t panel = WinogradBlocking::kPanelVectors * cpu.lanes;
  for (int64_t filters = panel; filters <= 256; filters *= 2) {
    int64_t previous = 0;
    for (const int64_t register_tiles : {1, 2, 3, 4, 6, 9}) {
      const WinogradBlocking blocking(geometry, outputs, register_tiles * tile_rows, filters, cpu);
      if (blocking.tiles.part != previous)
        plans.push_back(std::make_unique<WinogradPlan>(blocking));
      previous = blocking.tiles.part;
    }
    if (filters >= geometry.conv.k) break;
  }
}

}  // namespace shapejit::conv2d
