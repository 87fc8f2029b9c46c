#include <algorithm>
#include <utility>

#include "src/operations/conv2d/cpu/direct.hpp"
#include "src/targets/cpu/streaming.hpp"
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

/// Tiles at a border are written out, tap by tap.
bool may_clip(const DirectBlocking& b) {
  constexpr int64_t kMostWrittenTaps = 160;
  constexpr int64_t kWidestImage = 1 << 11;
  const Geometry& geometry = b.geometry;
  const x86::SlidingAxis columns = columns_of(geometry);
  const Conv2d& conv = geometry.conv;
  return b.numerics.is_float() && geometry.window.overhangs(conv.x) &&
         has_modest_padding(geometry) && b.aligned(geometry.group_inputs()) &&
         columns.outputs <= kWidestImage &&
         columns.written_tiles(x86::max_tile_rows(b.vectors.isa, b.panel_vectors)) * columns.taps <=
             kMostWrittenTaps;
}

/// If y is large, and nothing goes into it but one short sum.
bool may_stream(const DirectBlocking& b) {
  const Geometry& geometry = b.geometry;
  const Conv2d& conv = geometry.conv;
  return conv.dtype == DType::f32 && conv.layout == Layout::nhwc && geometry.y.strides.c == 1 &&
         conv.groups == 1 && !geometry.formula && !conv.residual && b.channels.count() == 1 &&
         geometry.reduction() <= cpu::kLongestStreamedSum &&
         output_bytes(geometry) >= cpu::kLeastStreamedBytes;
}

void add_patch_sizes(DirectBlocking b, std::initializer_list<int64_t> sizes, Plans& plans) {
  const Nchw& y = b.geometry.y.extents;
  const int64_t tile_rows = x86::max_tile_rows(b.vectors.isa, b.panel_vectors, b.numerics.multiply);
  int64_t previous = 0;
  for (const int64_t most : sizes) {
    const int64_t pixels =
        b.clipped ? y.w
                  : std::min(y.w, round_up(even_part(y.w, std::max(most, tile_rows)), tile_rows));
    const int64_t scanlines =
        even_part(y.h, std::max<int64_t>(std::max(most, tile_rows) / pixels, 1));
    if (scanlines * pixels == std::exchange(previous, scanlines * pixels)) continue;
    if (b.streamed && scanlines * pixels * y.c * x86::kFloatBytes > cpu::l1_bytes()) return;
    b.scanlines = {y.h, scanlines};
    b.pixels = {y.w, pixels};
    plans.push_back(cpu::plan_of(b));
  }
}

void add_variants(const DirectBlocking& plain, Plans& plans) {
  DirectBlocking clipped = plain;
  clipped.clipped = true;
  clipped.staged = false;
  add_patch_sizes(plain, {28, 56, 112, 224, 448}, plans);
  if (may_clip(plain)) add_patch_sizes(clipped, {56, 224}, plans);
  if (!may_stream(plain)) return;
  for (DirectBlocking b : {plain, clipped}) {
    b.streamed = true;
    b.filters.part = round_up(b.filters.total, b.panels(1).width);
    // The patch stays in L1 on its way out.
    const int64_t pixels = cpu::l1_bytes() / 2 / (b.filters.total * x86::kFloatBytes);
    if (!b.clipped || may_clip(b)) add_patch_sizes(b, {pixels}, plans);
  }
}

}  // namespace

std::string DirectBlocking::parameters() const {
  return fmt::format("{} patch={}x{} channels={} panel={}{}{}", numerics.name(), scanlines.part,
                     pixels.part, channels.part, panel_vectors * vectors.lanes(),
                     clipped ? " clipped" : "", streamed ? " streamed" : "");
}

cpu::Cycles DirectBlocking::estimate() const {
  const cpu::Costs& costs = cpu::costs();
  const double calls = real(geometry.pixels()) / real(scanlines.part * pixels.part) *
                       real(bundles.count()) * real(channels.total) / real(channels.part);
  const cpu::MicroKernelShape shape{
      clipped ? 1 : scanlines.part,
      pixels.part,
      filters.total,
      geometry.window.taps() * steps(channels.part),
      panel_vectors,
      numerics.multiply,
      columns_of(geometry).stride * std::abs((staged ? patch_input() : geometry.x).strides.w) *
          numerics.operand_bytes(),
      geometry.window.taps() == 1 && geometry.conv.layout != Layout::nchw,
      clipped ? share_inside(rows_of(geometry)) : 1,
      clipped ? share_inside(columns_of(geometry)) : 1};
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
  const bool is_planar = geometry.conv.layout == Layout::nchw;
  double products = costs.direct_product * calls * cpu::product_cycles(shape, vectors);
  // In planes, each channel or block of them has other cache lines, with little arithmetic to hide
  // them.
  if (geometry.conv.layout != Layout::nhwc && patch > real(cpu::l1_bytes() * 2 / 3)) {
    const double tile_bytes =
        real(scanlines.part * pixels.part * std::min(shape.a_row_bytes, x86::kCacheLine)) / tiles;
    products += calls * panel_count * tiles * real(shape.steps) *
                (1 + tile_bytes / x86::kCacheLine) *
                (is_planar ? costs.planar_input_line : costs.blocked_input_line) /
                real((clipped ? scanlines.part : 1) *
                     std::max<int64_t>(geometry.x.block / numerics.depth(), 1));
  }
  if (clipped) products *= real(scanlines.part) * costs.clipped_product;
  const double outputs = output_bytes(geometry);
  const double set_bytes = input_bytes(geometry) + (streamed ? 0 : outputs);
  const double planar_runs =
      is_planar ? real(channels.part * staged_rows().extent) : real(staged_rows().extent);
  double moving =
      real(items() * channels.count() * (clipped ? scanlines.part : 1)) * costs.direct_call +
      calls * (partial_sums * (is_planar ? costs.planar_partial_sum_byte : costs.partial_sum_byte) +
               (staged ? patch * costs.staged_byte + planar_runs * costs.staged_run : 0));
  double fetching = real(patches()) * cpu::fetch_cycles(weights, weights + patch) + calls * rereads;
  const double patch_run =
      real((pixels.count() == 1 ? scanlines.part : 1) * pixels.part * x86::kFloatBytes);
  const double reading = cpu::fetch_cycles(input_bytes(geometry), set_bytes);
  if (is_planar) {
    // No prefetcher follows a step from each plane to the next.
    moving += reading * costs.planar_input_fetch * cpu::scattering(patch_run);
  } else {
    fetching += reading;
  }
  if (streamed) {
    moving += cpu::streaming_cycles(outputs, patch_run * real(filters.total));
  } else if (is_planar) {
    // Planar outputs are transposed on their way out.
    moving += outputs / x86::kFloatBytes * costs.transposed_output +
              2 * cpu::fetch_cycles(outputs, set_bytes);
  } else {
    moving += cpu::awaited_output_cycles(
        outputs, geometry.y.block > 1 ? 0 : geometry.y.strides.w * x86::kFloatBytes,
        geometry.reduction());
    // Prefetchers do worse on a part of each pixel, and more so the more pixels take turns.
    const bool has_gaps =
        geometry.conv.layout == Layout::nhwc && (panel_count > 1 || bundles.count() > 1);
    const double spread = std::min(real(scanlines.part * pixels.part) / 64, 1.0);
    fetching += cpu::store_cycles(outputs, set_bytes, outputs) *
                (1 + (has_gaps ? spread * costs.direct_gaps : 0));
  }
  return {products, moving, fetching};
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
      if (b.channels.part != std::exchange(previous, b.channels.part)) add_variants(b, plans);
    }
  }
}

}  // namespace shapejit::conv2d
