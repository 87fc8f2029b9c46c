#include <algorithm>
#include <utility>

#include "src/operations/conv2d/cpu/direct.hpp"
#include "templates/chains.hpp"

namespace shapejit::conv2d {
namespace {

/// The fewest integer groups that fill a vector, in whole blocks of four channels.
int64_t groups_per_bundle(const Geometry& geometry, const cpu::Numerics& numerics, int lanes) {
  if (numerics.is_float()) return 1;
  int64_t groups = std::max<int64_t>(lanes / geometry.group_outputs(), 1);
  while (groups * geometry.group_inputs() % 4 != 0 || groups * geometry.group_outputs() % 4 != 0)
    ++groups;
  return std::min(groups, geometry.conv.groups);
}

bool needs_staging(const DirectBlocking& b) {
  const Geometry& geometry = b.geometry;
  // An integer step reads four neighbouring channels.
  const bool whole_steps = b.numerics.is_float() || geometry.x.block > 1 ||
                           (geometry.x.strides.c == 1 && geometry.conv.x.c % 4 == 0);
  // With a stride, a 1x1 convolution of nchw8 uses half of each cache line, once for each panel.
  const bool rereads_half_lines = geometry.window.taps() == 1 && geometry.conv.stride.w > 1 &&
                                  geometry.x.block == 8 && geometry.group_outputs() >= 128;
  return geometry.window.overhangs(geometry.conv.x) || !b.numerics.takes_input_as_is() ||
         !whole_steps || rereads_half_lines || !b.aligned(geometry.group_inputs());
}

void add_patch_sizes(DirectBlocking b, Plans& plans) {
  const Nchw& y = b.geometry.y.extents;
  const int64_t tile_rows = x86::max_tile_rows(b.vectors.isa, b.panel_vectors, b.numerics.multiply);
  int64_t previous = 0;
  for (const int64_t most : {28, 56, 112, 224, 448}) {
    const int64_t pixels =
        std::min(y.w, round_up(even_part(y.w, std::max(most, tile_rows)), tile_rows));
    const int64_t scanlines =
        even_part(y.h, std::max<int64_t>(std::max(most, tile_rows) / pixels, 1));
    if (scanlines * pixels == std::exchange(previous, scanlines * pixels)) continue;
    b.scanlines = {y.h, scanlines};
    b.pixels = {y.w, pixels};
    plans.push_back(cpu::plan_of(b));
  }
}

}  // namespace

std::string DirectBlocking::parameters() const {
  return fmt::format("{} patch={}x{} channels={} panel={}", numerics.name(), scanlines.part,
                     pixels.part, channels.part, panel_vectors * vectors.lanes());
}

cpu::Cycles DirectBlocking::estimate() const {
  constexpr double kPerItem = 60;
  constexpr double kPerStagedRun = 20;
  // Each step then reads another cache line for every pixel, with little arithmetic to hide it.
  constexpr double kFewFiltersOnPlanes = 1.6;
  constexpr double kStagedBytesPerCycle = 16;
  const double calls = real(geometry.pixels()) / real(scanlines.part * pixels.part) *
                       real(bundles.count()) * real(channels.total) / real(channels.part);
  const cpu::MicroKernelShape shape{
      scanlines.part,
      pixels.part,
      filters.total,
      geometry.window.taps() * steps(channels.part),
      panel_vectors,
      numerics.multiply,
      geometry.conv.stride.w * (staged ? patch_input() : geometry.x).strides.w *
          numerics.operand_bytes(),
      geometry.window.taps() == 1 && geometry.conv.layout != Layout::nchw};
  const cpu::Panels packed = panels(channels.part);
  const double panel = real(shape.steps * packed.row_bytes());
  const double panel_count = real(ceil_div(filters.total, packed.width));
  const double tiles =
      real(ceil_div(scanlines.part * pixels.part, x86::max_tile_rows(vectors.isa, panel_vectors)));
  const double patch = real(patch_input().span()) * real(numerics.operand_bytes());
  const double partial_sums =
      channels.count() > 1 ? real(scanlines.part * pixels.part * filters.total * x86::kFloatBytes)
                           : 0;
  const double weights = real(bundle_bytes()) * real(bundles.count());

  // While a panel is in use the next is arriving, and the patch must stay in L2 beside both.
  const double in_use = patch + 2 * panel + partial_sums;
  const double rereads =
      cpu::fetch_cycles(panel_count * (patch + panel * tiles) + partial_sums, in_use);
  // Prefetchers do worse on a part of each pixel.
  const bool has_gaps = geometry.conv.layout == Layout::nhwc && filters.count() > 1;
  // Planar outputs are transposed on their way in and out.
  const bool is_planar = geometry.conv.layout == Layout::nchw;
  const double output_bytes = real(geometry.pixels() * geometry.conv.k * x86::kFloatBytes);
  const double transposing =
      is_planar ? output_bytes / 16 + 2 * cpu::fetch_cycles(output_bytes, image_bytes(geometry))
                : 0;
  const double planar_runs = is_planar ? real(channels.part * staged_rows().extent) : 0;
  const double accumulating = partial_sums / (is_planar ? 12 : 128);
  return {
      calls * cpu::product_cycles(shape, vectors) *
          (is_planar && filters.total <= vectors.lanes() && geometry.window.taps() > 1
               ? kFewFiltersOnPlanes
               : 1),
      transposing + real(items()) * real(channels.count()) * kPerItem +
          calls * (accumulating +
                   (staged ? patch / kStagedBytesPerCycle + planar_runs * kPerStagedRun : 0)),
      real(patches()) * cpu::fetch_cycles(weights, weights + patch) + calls * rereads +
          cpu::fetch_cycles(image_bytes(geometry), image_bytes(geometry)) * (has_gaps ? 1.1 : 1)};
}

void add_direct_plans(const Geometry& geometry, const cpu::Numerics& numerics, x86::Isa isa,
                      Plans& plans) {
  const x86::VectorType vectors(isa);
  const int64_t bundle = groups_per_bundle(geometry, numerics, vectors.lanes());
  const int64_t filters = bundle * geometry.group_outputs();
  const int64_t filter_vectors = ceil_div(filters, vectors.lanes());
  const int widest = static_cast<int>(std::min<int64_t>(filter_vectors, isa == x86::Isa::avx2 ? 3
                                                                        : filter_vectors <= 6 ? 6
                                                                                              : 4));
  for (int panel_vectors = std::min(widest, 2); panel_vectors <= widest; ++panel_vectors) {
    const int64_t block =
        bundle > 1 ? filters : round_up(48, int64_t{panel_vectors} * vectors.lanes());
    DirectBlocking b{with_rows_joined(geometry),     vectors,         numerics, panel_vectors,
                     {geometry.conv.groups, bundle}, {filters, block}};
    b.staged = needs_staging(b);
    const int64_t channels = bundle * geometry.group_inputs();
    int64_t previous = 0;
    for (const int64_t steps : {int64_t{128}, int64_t{512}, geometry.reduction() * bundle}) {
      // The blocks of channels add up in y, as one chain.
      const int64_t most =
          std::max(ceil_div(steps, geometry.window.taps()), ceil_div(channels, kLongestChain));
      // Whole cache lines of a pixel, and so whole blocks.
      const int64_t part = numerics.is_float() ? round_up(even_part(channels, most), 32) : channels;
      b.channels = {channels, std::min(part, channels)};
      if (b.channels.part != std::exchange(previous, b.channels.part)) add_patch_sizes(b, plans);
    }
  }
}

}  // namespace shapejit::conv2d
