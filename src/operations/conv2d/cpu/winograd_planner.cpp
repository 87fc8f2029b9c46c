#include <algorithm>
#include <utility>

#include "src/operations/conv2d/cpu/winograd.hpp"

namespace shapejit::conv2d {
namespace {

bool suits_winograd(const Geometry& geometry, int outputs) {
  const Conv2d& conv = geometry.conv;
  const auto is = [](Size2d size, int64_t both) { return size.h == both && size.w == both; };
  const int64_t block = geometry.x.block;
  // With stride 2 a smaller tile saves too little, and a larger one overflows the registers.
  const bool strided =
      is(conv.stride, 2) && conv.algo == ConvAlgo::automatic && (outputs == 4 || outputs == 5);
  // On terms of one sign the error grows faster with the channels than its bound does.
  constexpr int64_t kMostChannels = 4096;
  // Tiles multiply wide padding, which the direct kernels leave out.
  const int64_t widest_pad =
      std::max({conv.pad.top, conv.pad.left, conv.pad.bottom, conv.pad.right});
  if (conv.algo == ConvAlgo::automatic &&
      (widest_pad > 2 || geometry.group_inputs() > kMostChannels))
    return false;
  return conv.dtype == DType::f32 && is(conv.kernel, 3) && (is(conv.stride, 1) || strided) &&
         is(conv.dilation, 1) &&
         (conv.groups == 1 ||
          (geometry.group_inputs() % block == 0 && geometry.group_outputs() % block == 0));
}

}  // namespace

std::string WinogradBlocking::parameters() const {
  return fmt::format("tiles={} filters={}", tiles.part, filters.part);
}

cpu::Cycles WinogradBlocking::estimate() const {
  const cpu::Costs& costs = cpu::costs();
  const double blocks = real(tiles.total) / real(tiles.part) * real(geometry.conv.groups);
  const double products =
      real(positions()) * real(filters.total) / real(filters.size(0)) *
      cpu::product_cycles({1, tiles.part, filters.size(0), geometry.group_inputs(), panel_vectors},
                          vectors);
  const double transformed =
      real(tiles.part * positions()) * real(ceil_div(geometry.group_inputs(), vectors.lanes()) +
                                            ceil_div(filters.total, vectors.lanes()));
  const double packed = real(packed_floats()) * x86::kFloatBytes;
  const double inputs = real(input_floats()) * x86::kFloatBytes;
  const double results = real(product_floats()) * x86::kFloatBytes;
  const double in_use = inputs + results + real(packed_offset(0, 1, 0)) * x86::kFloatBytes;
  // Nothing hides a transform's accesses to scratch that has left L2.
  const double spilled =
      cpu::fetch_cycles(inputs + results * real(filters.count()), inputs + results);
  const double images = cpu::fetch_cycles(image_bytes(geometry), image_bytes(geometry));
  const double transposing =
      geometry.conv.layout == Layout::nchw ? image_bytes(geometry) * costs.winograd_planar_byte : 0;
  const double multiplying = blocks * products * costs.winograd_product;
  const double filters_fetched = costs.winograd_filters * real(tiles.count()) *
                                 cpu::fetch_cycles(packed, packed + inputs + results);
  return {multiplying,
          blocks * (transformed * costs.winograd_vector + costs.winograd_spill * spilled) +
              costs.winograd_images * images + transposing +
              costs.winograd_prefetched *
                  std::max(filters_fetched - multiplying * costs.winograd_hiding, 0.0),
          0.7 * images + filters_fetched * (1 - costs.winograd_prefetched) +
              blocks * cpu::fetch_cycles((inputs + results) * real(filters.count()), in_use)};
}

void add_winograd_plans(const Geometry& geometry, int outputs, x86::Isa isa, Plans& plans) {
  if (!suits_winograd(geometry, outputs)) return;
  const x86::VectorType vectors(isa);
  const Size2d grid(ceil_div(geometry.y.extents.h, outputs),
                    ceil_div(geometry.y.extents.w, outputs));
  const int64_t tiles = geometry.conv.x.n * grid.h * grid.w;
  const int64_t filters = geometry.group_outputs();
  // Tall register tiles pass over the filters, which come from furthest away, the fewest times.
  const int panel_vectors = filters > vectors.lanes() ? 2 : 1;
  const int64_t tile_rows = x86::max_tile_rows(isa, panel_vectors);
  for (int64_t block = int64_t{panel_vectors} * vectors.lanes(); block <= 64; block *= 2) {
    int64_t previous = 0;
    for (const int64_t about : {12, 24, 36, 54}) {
      const int64_t part = even_part(tiles, round_up(about, tile_rows));
      if (part == std::exchange(previous, part)) continue;
      plans.push_back(cpu::plan_of(WinogradBlocking{
          geometry, vectors, outputs, grid, panel_vectors, {tiles, part}, {filters, block}}));
    }
    if (block >= filters) break;
  }
}

}  // namespace shapejit::conv2d
