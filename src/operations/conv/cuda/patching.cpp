#include "src/operations/conv/cuda/patching.hpp"

#include <algorithm>
#include <numeric>

namespace shapejit::conv {
namespace {

constexpr int64_t kMostPhasesOfAnAxis = 16;
/// Keeps a patch's numbers small.
constexpr int64_t kLongestWindow = 1 << 12;
constexpr int64_t kMostSlotBytes = 24 << 10;
constexpr int64_t kMostSlotTerms = 256;

/// The tile of one slice or more that needs the fewest rows and loads to cover y.
void choose_tile(Patching& p, const gpu::View& y) {
  const Sizes grid = p.layer->grid(y);
  const int64_t slices = y.extents.n * grid[kDepth];
  Patching best = p;
  double least = INFINITY;
  for (int64_t parts = ceil_div(grid[kWidth], p.rows()), previous = 0; previous != 1;
       parts += ceil_div(parts, 8)) {
    p.tile.w = ceil_div(grid[kWidth], parts);
    if (std::exchange(previous, p.tile.w) == p.tile.w) continue;
    const int64_t pitch = p.patch().w;
    p.tile.h = even_part(grid[kHeight], (p.rows() - p.tile.w) / pitch + 1);
    const int64_t spare = p.rows() - (p.tile.h - 1) * pitch - p.tile.w;
    p.tile_slices = even_part(slices, spare / (p.patch().h * pitch) + 1);
    const double cost = real(p.tiles(y)) * (real(p.rows()) + 0.2 * real(p.patch_pixels()));
    if (cost < least) std::tie(best, least) = std::tie(p, cost);
  }
  p = best;
}

/// A divisor of the taps that each phase has along the width.
int64_t slot_taps_of(const Patching& p) {
  int64_t common = 0;
  for (const auto& phase : p.layer->along[kWidth].phases) common = std::gcd(common, phase.taps);
  int64_t taps =
      std::clamp<int64_t>(std::min(kMostSlotTerms / p.slab,
                                   p.holds_weights() ? common : kMostSlotBytes / p.tap_bytes()),
                          1, common);
  while (common % taps != 0) --taps;
  return taps;
}

/// With as many stages as so many blocks have room for. False if they have too little.
bool fill_memory(Patching& p, const gpu::Architecture& gpu, bool holds_weights) {
  constexpr int64_t kMostPatchStages = 4;
  constexpr int64_t kMostWeightSlots = 10;
  constexpr int64_t kWeightsInFlight = 40 << 10;
  const auto fits = [&] {
    return gpu.resident_blocks(p.threads(), 8, p.shared_bytes()) >= p.resident;
  };
  const auto grow = [&](int64_t& count, int64_t most) {
    while (count < most) {
      ++count;
      if (fits()) continue;
      --count;
      return;
    }
  };
  p.patch_stages = 2;
  p.weight_slots = holds_weights ? 0 : 3;
  p.slot_taps = slot_taps_of(p);
  if (!fits()) return false;
  if (!holds_weights) {
    grow(p.weight_slots,
         std::min(kMostWeightSlots, ceil_div(kWeightsInFlight, p.slot_taps * p.tap_bytes()) + 1));
  }
  grow(p.patch_stages, kMostPatchStages);
  if (!holds_weights) grow(p.weight_slots, kMostWeightSlots);
  return true;
}

void add_with_memories(Patching p, const gpu::Product& product, std::vector<Patching>& all) {
  const bool is_long = p.most_taps() * p.slabs() * p.slab > product.arithmetic.longest_mma_chain();
  const int64_t sums = p.bands * p.tile_n / 2;
  const int64_t epilogue = 24 + product.arithmetic.formula_cost.registers(8);
  const int64_t registers = 32 + sums + std::max(is_long ? sums : 0, epilogue);
  int64_t most = std::min<int64_t>(product.gpu.resident_blocks(p.threads(), registers, 0), 2);
  p.lends_registers = most == 0 && p.warpgroups == 2 && registers <= 224;
  if (p.lends_registers) most = 1;
  for (p.resident = 1; p.resident <= most; ++p.resident) {
    if (fill_memory(p, product.gpu, true) || fill_memory(p, product.gpu, false)) all.push_back(p);
  }
}

void add_patchings(const PatchedLayer& given, const gpu::Product& product,
                   std::vector<Patching>& all) {
  const auto layer = std::make_shared<const PatchedLayer>(given);
  const int64_t columns = layer->merged * product.y.extents.c;
  const Sizes grid = layer->grid(product.y);
  const int64_t positions = product.y.extents.n * product_of(grid);
  const int64_t channels = round_up(layer->channels, 16);
  for (const int64_t slab : {64, 48, 32, 16}) {
    if (channels % slab != 0 && round_up(channels, slab) > channels + channels / 8) continue;
    if (slab == 16 && channels > 16 &&
        layer->along[kHeight].step * layer->along[kWidth].step == 1 && channels % 32 == 0)
      continue;
    for (const int64_t tile_n : {32, 64, 96, 128, 192, 256}) {
      const bool is_wasteful = 4 * round_up(columns, tile_n) > 5 * round_up(columns, 32);
      if (is_wasteful || (tile_n == 32 && columns > 160)) continue;
      for (const int64_t warpgroups : {1, 2, 3}) {
        for (int64_t bands = 1; bands <= 4 && bands * tile_n <= 256; bands *= 2) {
          Patching p{layer, slab, tile_n, warpgroups, bands};
          p.column_tiles = ceil_div(columns, tile_n);
          p.filter_sets = product.groups * layer->phases() * p.column_tiles;
          if ((p.rows() > 64 && p.rows() / 4 >= positions) ||
              real(p.filter_sets) * real(p.set_bytes()) > real(kMaxExtent))
            continue;
          choose_tile(p, product.y);
          add_with_memories(p, product, all);
        }
      }
    }
  }
}

}  // namespace

std::optional<PatchedLayer> PatchedLayer::of(const Geometry& geometry, bool merges, bool folds) {
  PatchedLayer layer{.along = {},
                     .channels = geometry.group_inputs(),
                     .folds = folds,
                     .slope = geometry.conv.x_slope};
  for (const Slide& slide : geometry.window) {
    if (std::max({slide.reach(), slide.stride, slide.before}) > kLongestWindow) return std::nullopt;
  }
  const Phases phases(geometry, merges);
  for (std::size_t axis = 0; axis < kAxes; ++axis) {
    Along& along = layer.along[axis];
    along.output_step = phases.output_step[axis];
    const bool is_merged = merges && axis == kWidth;
    if (is_merged
            ? phases.along[axis].size() > 1 || phases.along[axis][0].merged < along.output_step
            : along.output_step > kMostPhasesOfAnAxis)
      return std::nullopt;
    along.phases.resize(is_merged ? 1 : along.output_step);
    for (int first = 0; auto& gap : along.phases) gap.first_output = first++;
    for (const Phase& phase : phases.along[axis]) {
      along.phases[is_merged ? 0 : phase.first_output] = {
          static_cast<int>(phase.first_output), static_cast<int>(phase.start),
          static_cast<int>(phase.slide.taps), static_cast<int>(phase.first_tap),
          static_cast<int>(phase.tap_step)};
      along.taps = std::max(along.taps, phase.slide.taps);
      layer.merged = std::max(layer.merged, phase.merged);
    }
    const Slide& slide = geometry.window[axis];
    along.step = geometry.scatters() ? 1 : slide.stride;
    along.dilation = slide.dilation / std::gcd(slide.dilation, along.output_step);
  }
  if (folds) {
    layer.channels *= std::exchange(layer.along[kWidth].taps, 1);
    layer.along[kWidth].phases[0].taps = 1;
  }
  return layer;
}

int64_t PatchedLayer::phases() const {
  return std::ssize(along[kDepth].phases) * std::ssize(along[kHeight].phases) *
         std::ssize(along[kWidth].phases);
}

int64_t PatchedLayer::taps_along(SpatialAxis axis) const {
  int64_t taps = 0;
  for (const auto& phase : along[axis].phases) taps += phase.taps;
  return taps;
}

Sizes PatchedLayer::grid(const gpu::View& y) const {
  const int64_t margin = merged > 1 ? -along[kWidth].phases[0].first_output : 0;
  return {ceil_div(y.depth.extent, along[kDepth].output_step),
          ceil_div(y.extents.h, along[kHeight].output_step),
          ceil_div(y.extents.w + margin, along[kWidth].output_step)};
}

Size2d Patching::tiles_of_slice(const gpu::View& y) const {
  const Sizes grid = layer->grid(y);
  return {ceil_div(grid[kHeight], tile.h), ceil_div(grid[kWidth], tile.w)};
}

int64_t Patching::tiles(const gpu::View& y) const {
  const Size2d of_slice = tiles_of_slice(y);
  return filter_sets * ceil_div(y.extents.n * layer->grid(y)[kDepth], tile_slices) * of_slice.h *
         of_slice.w;
}

std::vector<Patching> candidate_patchings(const Geometry& geometry, const gpu::Product& product) {
  constexpr int64_t kLongestFormula = 64;
  constexpr int64_t kFewChannels = 12;
  std::vector<Patching> all;
  const bool is_channelwise = product.groups > 1 && product.y.extents.c < 4;
  if (!product.gpu.has_wgmma() || !type_of(product.arithmetic.in).is_half() || is_channelwise ||
      product.arithmetic.formula_cost.operations > kLongestFormula)
    return all;
  const bool folds = geometry.group_inputs() <= kFewChannels && geometry.group_inputs() != 8 &&
                     geometry.window[kWidth].taps > 1 && !geometry.scatters();
  if (const auto layer = PatchedLayer::of(geometry, false, folds))
    add_patchings(*layer, product, all);
  if (Phases::may_merge(geometry) && geometry.out.c % 8 == 0) {
    if (const auto layer = PatchedLayer::of(geometry, true, false))
      add_patchings(*layer, product, all);
  }
  return all;
}

}  // namespace shapejit::conv
