#include <algorithm>

#include "src/conv2d/cpu/direct.hpp"

namespace shapejit::conv2d {
namespace {

/// A 1x1 convolution does not care where rows end, and one long row wastes less of its last tile.
Geometry with_rows_joined(const Geometry& geometry) {
  Conv2d conv = geometry.conv;
  const bool pointwise = geometry.window.taps() == 1 && conv.stride.h == 1 && conv.stride.w == 1 &&
                         !geometry.window.overhangs(conv.x);
  if (!pointwise || conv.x.w == 1 || !geometry.x.rows_adjoin() || !geometry.y.rows_adjoin())
    return geometry;
  conv.x = {conv.x.n, conv.x.c, 1, conv.x.h * conv.x.w};
  conv.x_strides = geometry.x.strides;
  conv.y_strides = geometry.y.strides;
  return Geometry(conv);
}

class DirectPlan final : public Plan {
 public:
  explicit DirectPlan(const DirectBlocking& blocking) : blocking_(blocking) {
    const Geometry& geometry = blocking.geometry;
    const double vectors = real(geometry.pixels() * ceil_div(geometry.conv.k, blocking.cpu.lanes));
    const double packed = real(blocking.packed_floats() * x86::kFloatBytes);
    const double patch = real(blocking.patch_input().span()) * x86::kFloatBytes;
    const double panels = real(ceil_div(geometry.conv.k, blocking.panel()));
    constexpr double kCyclesPerStore = 4;
    products_ = vectors * (real(geometry.reduction()) / CpuModel::kFmasPerCycle + kCyclesPerStore);
    fetches_ =
        real(blocking.patches()) * (CpuModel::fetch_cycles(packed, packed) +
                                    CpuModel::fetch_cycles(patch * panels, patch) + patch / 32);
  }

  std::string name() const override {
    return fmt::format("direct patch={}x{} filters={}", blocking_.lines.part, blocking_.pixels.part,
                       blocking_.filters.part);
  }

  double estimated_seconds() const override {
    return (std::max(products_, fetches_) + 0.2 * std::min(products_, fetches_)) / CpuModel::kHertz;
  }

  std::string reason() const override {
    return fmt::format("kilocycles: {:.0f} in products, {:.0f} fetching beside them",
                       products_ / 1e3, fetches_ / 1e3);
  }

  std::unique_ptr<Executable> load(const Code& /*code*/, Listings* listings) const override {
    return emit_direct(blocking_, useful_threads(estimated_seconds(), blocking_.items()), listings);
  }

 private:
  DirectBlocking blocking_;
  double products_, fetches_;
};

}  // namespace

void add_direct_plans(const Geometry& given, const CpuModel& cpu, Plans& plans) {
  const Geometry geometry = with_rows_joined(given);
  const Nchw& y = geometry.y.extents;
  const int64_t tile_rows = x86::max_tile_rows(cpu.isa, DirectBlocking::kPanelVectors);
  // Small enough to share among threads, large enough to pay for a call.
  constexpr int64_t kFilterBlock = 64;
  int64_t previous = 0;
  for (const int64_t tiles : {1, 4, 8, 16, 32}) {
    const int64_t most = tiles * tile_rows;
    const int64_t pixels = std::min(y.w, round_up(even_part(y.w, most), tile_rows));
    const int64_t lines = even_part(y.h, std::max<int64_t>(most / pixels, 1));
    if (lines * pixels == std::exchange(previous, lines * pixels)) continue;
    plans.push_back(
        std::make_unique<DirectPlan>(DirectBlocking{geometry,
                                                    cpu,
                                                    geometry.window.overhangs(geometry.conv.x),
                                                    {y.h, lines},
                                                    {y.w, pixels},
                                                    {y.c, kFilterBlock}}));
  }
}

}  // namespace shapejit::conv2d
