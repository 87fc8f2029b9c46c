#include <algorithm>
#include <utility>

#include "src/operations/conv2d/cpu/row_winograd.hpp"

namespace shapejit::conv2d {
namespace {

bool suits_row_winograd(const Geometry& geometry) {
  constexpr int64_t kWidestStep = 16;
  constexpr int64_t kMostTaps = 1 << 10;
  const Conv2d& conv = geometry.conv;
  // A window wholly in the padding must give exactly the bias.
  const int64_t reach = (conv.kernel.w - 1) * conv.dilation.w + 1;
  return conv.dtype == DType::f32 && geometry.x.block == 1 && geometry.pixels() > 0 &&
         std::max(conv.stride.w, conv.dilation.w) <= kWidestStep &&
         geometry.window.taps() <= kMostTaps && std::max(conv.pad.left, conv.pad.right) < reach &&
         has_modest_padding(geometry) &&
         std::min(geometry.group_inputs(), geometry.group_outputs()) >= 8;
}

void add_blockings(RowWinogradBlocking b, Plans& plans) {
  const Nchw& y = b.geometry.y.extents;
  const int64_t spans = y.n * y.h * b.spans_of_a_row();
  const int64_t filters = b.geometry.group_outputs();
  const int64_t tile_rows = x86::max_tile_rows(b.vectors.isa, b.panel_vectors);
  for (int64_t block = b.panel(); block <= 64; block *= 2) {
    b.filters = {filters, block};
    for (int64_t previous = 0; const int64_t about : {12, 24, 54}) {
      b.spans = {spans, even_part(spans, std::max<int64_t>(
                                             round_up(about, tile_rows) / b.output_step(), 1))};
      if (b.spans.part != std::exchange(previous, b.spans.part)) plans.push_back(cpu::plan_of(b));
    }
    if (block >= filters) break;
  }
}

}  // namespace

std::vector<RowWinogradBlocking::Segment> RowWinogradBlocking::segments() const {
  const int64_t all = geometry.conv.kernel.w;
  std::vector<Segment> list;
  for (int64_t phase = 0; phase < tap_step(); ++phase) {
    for (int64_t first = phase; first < all; first += taps * tap_step())
      list.push_back(
          {first, static_cast<int>(std::min<int64_t>(taps, ceil_div(all - first, tap_step())))});
  }
  return list;
}

cpu::Cycles RowWinogradBlocking::estimate() const {
  const cpu::Costs& costs = cpu::costs();
  const double blocks = spans.real_count() * real(geometry.conv.groups);
  const double multiplying =
      blocks * kPositions * filters.real_count() * costs.winograd_product *
      cpu::product_cycles({1, tiles(), filters.size(0), steps, panel_vectors}, vectors);
  // A transform makes one pass where that of a square tile makes two, but is called more often.
  const double transformed =
      0.7 * real(tiles() * kPositions * ceil_div(steps + filters.total, vectors.lanes()));
  const double packed = real(packed_floats()) * x86::kFloatBytes;
  const double scratch = real(input_floats() + product_floats()) * x86::kFloatBytes;
  const double in_use = scratch + real(packed_offset(0, 1, 0)) * x86::kFloatBytes;
  const double images = cpu::fetch_cycles(image_bytes(geometry), image_bytes(geometry));
  // With channels first, pixels that are not neighbours are moved one by one.
  const double planar_bytes = blocks * transformed * real(vectors.lanes()) * x86::kFloatBytes *
                              (tap_step() * output_step() > 1 ? 6 : 1.5);
  const double transposing =
      geometry.conv.layout == Layout::nchw ? planar_bytes * costs.winograd_planar_byte : 0;
  const double filters_fetched =
      costs.winograd_filters * real(spans.count()) * cpu::fetch_cycles(packed, packed + scratch);
  return {multiplying * (panel_vectors == 1 ? 1.2 : 1),
          blocks * (transformed * costs.winograd_vector +
                    costs.winograd_spill * cpu::fetch_cycles(scratch, scratch)) +
              images * (streams() ? 1.2 : costs.winograd_images) + transposing +
              costs.winograd_prefetched *
                  std::max(filters_fetched - multiplying * costs.winograd_hiding, 0.0),
          filters_fetched * (1 - costs.winograd_prefetched) +
              blocks * cpu::fetch_cycles(scratch * real(filters.count()), in_use)};
}

void add_row_winograd_plans(const Geometry& geometry, x86::Isa isa, Plans& plans) {
  if (!suits_row_winograd(geometry)) return;
  const x86::VectorType vectors(isa);
  // A longer segment must do fewer products for an output.
  double least = 0.85 * real(geometry.conv.kernel.w);
  for (int taps = 2; taps <= 5; ++taps) {
    RowWinogradBlocking b{geometry, vectors, taps,
                          geometry.group_outputs() > vectors.lanes() ? 2 : 1};
    const auto segments = std::ssize(b.segments());
    const double products = real(segments * RowWinogradBlocking::kPositions) / b.outputs();
    if (products >= least) continue;
    least = products;
    b.steps = geometry.conv.kernel.h * segments * b.padded_inputs();
    add_blockings(b, plans);
  }
}

}  // namespace shapejit::conv2d
