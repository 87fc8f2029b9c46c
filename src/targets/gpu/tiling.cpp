#include "src/targets/gpu/tiling.hpp"

#include <algorithm>
#include <span>
#include <tuple>

#include "src/targets/gpu/tensor_maps.hpp"

namespace shapejit::gpu {
namespace {

struct Shape {
  int64_t tile_m, tile_n, warps_m, warps_n;
};

// In these three, a warp has a multiple of 16 rows and of 32 columns.
constexpr Shape kFmaShapes[] = {
    {16, 64, 1, 2},  {16, 128, 1, 4},  {32, 32, 1, 1},   {32, 32, 2, 1},  {32, 64, 1, 2},
    {32, 128, 1, 4}, {64, 32, 2, 1},   {64, 64, 2, 2},   {64, 128, 1, 4}, {128, 32, 4, 1},
    {128, 64, 2, 2}, {128, 128, 2, 4}, {128, 128, 2, 2}, {128, 256, 2, 4}};
constexpr Shape kMma64Shapes[] = {
    {16, 64, 1, 2},  {16, 128, 1, 4}, {32, 32, 2, 1},  {32, 64, 2, 2},  {32, 128, 1, 4},
    {64, 32, 4, 1},  {64, 64, 2, 2},  {64, 64, 4, 2},  {96, 64, 2, 2},  {128, 32, 4, 1},
    {128, 64, 4, 2}, {128, 64, 2, 2}, {64, 128, 2, 4}, {128, 128, 2, 4}};
constexpr Shape kMmaShapes[] = {{32, 32, 2, 1},  {32, 64, 2, 2},  {64, 32, 4, 1},
                                {64, 64, 2, 2},  {128, 32, 4, 1}, {128, 64, 4, 2},
                                {64, 128, 2, 4}, {128, 128, 2, 4}};
// A warpgroup has 64 rows of each band, and all the columns.
constexpr Shape kWgmmaShapes[] = {
    {64, 32, 4, 1},   {64, 64, 4, 1},    {64, 96, 4, 1},   {64, 128, 4, 1},
    {64, 192, 4, 1},  {64, 256, 4, 1},   {128, 32, 8, 1},  {128, 64, 8, 1},
    {128, 96, 8, 1},  {128, 128, 8, 1},  {128, 192, 8, 1}, {128, 256, 8, 1},
    {192, 64, 12, 1}, {192, 128, 12, 1}, {256, 64, 8, 1},  {256, 128, 8, 1}};

// For the other methods, if a warp must have all the columns.
constexpr Shape kWideShapes[] = {{64, 32, 4, 1}, {64, 64, 4, 1}, {64, 128, 4, 1}};

std::span<const Shape> shapes_of(Method method, bool stores_sectors) {
  if (stores_sectors && !uses_wgmma(method)) return kWideShapes;
  if (uses_fma(method)) return kFmaShapes;
  if (method == Method::mma64) return kMma64Shapes;
  if (method == Method::mma) return kMmaShapes;
  return kWgmmaShapes;
}

std::vector<Method> methods_for(const Product& product) {
  if (product.arithmetic.is_strict_f32()) {
    std::vector methods = {Method::fma};
    if (product.packed_b.empty() && product.b.access_along_channels() > 1)
      methods.push_back(Method::fma_rows);
    if (product.gpu.has_fast_f64) methods.push_back(Method::mma64);
    return methods;
  }
  if (!product.gpu.has_wgmma()) return {Method::mma};
  // cp.async cannot round to tf32, and wgmma would truncate.
  if (product.arithmetic.tf32) return {Method::mma, Method::streamed};
  return {Method::mma, Method::wgmma, Method::streamed};
}

Loading loading_of(const View& view, Method method, bool must_transpose) {
  // Tensor cores take only halves transposed, and mma64 has loads of its own.
  const bool may_transpose = view.element_bytes == 2 || method == Method::mma64;
  const int64_t along_rows = view.access_along_rows();
  const int64_t along_channels = view.access_along_channels();
  if (must_transpose || (may_transpose && along_rows > along_channels)) {
    return {true, along_rows, view.strides.c != 1};
  }
  return {false, along_channels, view.strides.c == 1};
}

/// In place of an element at a time, if the operand's lines are runs.
Loading realigned(const View& view, const Loading& loading) {
  if (loading.access * view.element_bytes >= 4 || !view.is_matrix()) return loading;
  if (view.strides.c == 1) return {false, 1, true, true};
  if (view.element_bytes == 2 && view.row_stride() == 1) return {true, 1, true, true};
  return loading;
}

/// What a thread keeps from step to step for a gathered operand.
int64_t gather_registers(const View& view, const Loading& loading, int64_t lines, int64_t threads) {
  if (loading.realigns) return ceil_div(lines * 8, threads) * 7 + 8;
  const int64_t access_bytes = loading.access * view.element_bytes;
  const int64_t units = ceil_div(lines * kLineBytes, std::max<int64_t>(access_bytes, 4) * threads);
  const int64_t per_row =
      (view.overhangs() ? 4 : 3) + (view.depth.exists() || view.windows ? 1 : 0);
  if (access_bytes == 16) return units * per_row;
  return ceil_div(lines * 8, threads) * per_row + units * (access_bytes < 4 ? 4 : 1) + 16;
}

bool has_large_epilogue(const Arithmetic& arithmetic) {
  return arithmetic.is_quantized() || arithmetic.residual ||
         arithmetic.formula_cost.bytes_per_output > 0;
}

/// An upper bound, found by compiling the shapes above for every architecture.
int64_t registers_per_thread(const Product& product, const Tiling& tiling) {
  const int64_t sums = tiling.tile_m * tiling.tile_n / tiling.threads();
  const int64_t totals = tiling.holds_totals && chain_ends(product, tiling) > 0 ? sums : 0;
  int64_t registers = sums + totals + 32;
  if (tiling.method == Method::mma64) registers += sums + tiling.tile_m / tiling.warps_m / 2 + 16;
  const int64_t epilogue = !has_large_epilogue(product.arithmetic) ? 0 : registers < 96 ? 16 : 8;
  // The epilogue has the registers of the totals, and in other methods those of the gathering.
  if (tiling.method == Method::streamed) {
    const FormulaCost& formula = product.arithmetic.formula_cost;
    return sums + 32 + std::max(totals, epilogue + formula.registers(8));
  }
  registers += epilogue;
  if (tiling.method == Method::mma) registers += 24;
  if (uses_fma(tiling.method)) registers += tiling.tile_m / tiling.warps_m / 2 + 16;
  if (tiling.method == Method::fma_rows) registers += 16;
  registers += gather_registers(product.a, tiling.a, tiling.tile_m, tiling.threads());
  if (product.packed_b.empty()) {
    registers += gather_registers(product.b, tiling.b, tiling.tile_n, tiling.threads());
  }
  return registers;
}

/// Decides how the operands are loaded. False if the method cannot load them.
bool choose_loading(const Product& product, Tiling& tiling) {
  const bool packed = !product.packed_b.empty();
  tiling.a = loading_of(product.a, tiling.method, false);
  tiling.b = packed ? Loading{product.arithmetic.is_strict_f32(), product.b.widest_access()}
                    : loading_of(product.b, tiling.method, tiling.method == Method::fma);
  tiling.out_access = product.out_access();
  tiling.out_bytes = product.y.element_bytes;
  tiling.channel_operands = product.arithmetic.formula_cost.channel_operands;
  tiling.tap_depth = product.tap_depth();
  if (tiling.method == Method::streamed) {
    if (!packed && !matrix_map(product, product.b, tiling.b.transposed, 1)) return false;
    if (product.a.windows && !matrix_map(product, product.a, tiling.a.transposed, 1)) return false;
    tiling.windowed = !matrix_map(product, product.a, tiling.a.transposed, 1);
    if (tiling.windowed) {
      const int64_t depth = product.arithmetic.step_depth();
      if (!windows_map(product, product.a, 1) || 4 * tiling.tap_depth < depth) return false;
      tiling.tap_depth = round_up(tiling.tap_depth, depth);
    }
  }
  tiling.steps = product.steps(tiling.tap_depth);
  return true;
}

void count_tiles(const Product& product, Tiling& tiling) {
  tiling.row_tiles = round_up(ceil_div(product.a.rows(), tiling.tile_m), tiling.loaders_of_b());
  // Packed lines come in blocks of 32.
  const int64_t sector = product.packed_b.empty() ? 32 / product.y.element_bytes : 32;
  tiling.overlap = tiling.stores_sectors && product.columns() > tiling.tile_n
                       ? std::min(sector, tiling.tile_n / 2)
                       : 0;
  tiling.column_tiles = ceil_div(product.columns() - tiling.overlap, tiling.column_step());
  tiling.tiles = product.parts() * tiling.row_tiles * tiling.column_tiles;
}

bool fits_launch(const Tiling& tiling) {
  return std::max(tiling.tiles, tiling.steps) <= kMaxExtent;
}

bool suits(const Product& product, const Tiling& tiling) {
  const int64_t depth = product.arithmetic.step_depth();
  const bool whole_lines = (!tiling.a.transposed || tiling.tile_m % depth == 0) &&
                           (!tiling.b.transposed || tiling.tile_n % depth == 0);
  // A tile that is half empty has a smaller one that does better.
  const int64_t narrowest = tiling.b.transposed ? std::max<int64_t>(depth, 32) : 32;
  return whole_lines && (tiling.overlap == 0 || tiling.tile_n >= 64) &&
         (tiling.tile_n <= narrowest || tiling.tile_n / 2 < product.columns()) &&
         (tiling.tile_m <= 64 || tiling.tile_m / 2 < product.a.rows());
}

bool may_split(const Product& product, const Tiling& tiling) {
  // The blocks would each have only a part of the filters' sums.
  const bool sums_filters = product.arithmetic.is_quantized() && product.packed_b.empty();
  const int64_t sms = product.gpu.multiprocessors;
  // An uneven split is tried only where it could fill the card, and leaves no block empty.
  const bool divides = tiling.steps % tiling.split == 0 ||
                       (tiling.split % 2 == 0 && tiling.shares() <= 2 * sms &&
                        (tiling.split - 1) * tiling.block_steps() < tiling.steps);
  return product.gpu.is_hopper_or_later() && !sums_filters && divides && tiling.shares() <= 4 * sms;
}

/// Sets how many blocks a multiprocessor holds, and who gets its registers.
void share_registers(const Product& product, Tiling& tiling) {
  const int64_t registers = registers_per_thread(product, tiling);
  const auto resident = [&](int64_t each) {
    return product.gpu.resident_blocks(tiling.launched_threads(), each, tiling.shared_bytes());
  };
  tiling.lends_registers = false;
  tiling.resident = resident(registers);
  // With a few to spare, an epilogue keeps more of its loads in flight. An 8-bit one can spill with
  // only 24.
  const int64_t spare = product.arithmetic.is_quantized()        ? 32
                        : has_large_epilogue(product.arithmetic) ? 16
                                                                 : 0;
  const int64_t wanted = registers + spare;
  if (tiling.method != Method::streamed || tiling.threads() == 128 || resident(wanted) > 0) return;
  const int64_t most = layout::consumer_registers(static_cast<int>(tiling.threads()));
  if (registers > most || resident(8) == 0) return;
  tiling.lends_registers = true;
  tiling.resident = 1;
}

/// With the loads and stores that need more shared memory, where they are faster.
Tiling for_unaligned_rows(const Product& product, Tiling tiling) {
  tiling.exchanges = tiling.split == 1 && !tiling.stores_sectors && has_narrow_stores(product, 8);
  if (tiling.method == Method::streamed) return tiling;
  const int64_t depth = product.arithmetic.step_depth();
  const Loading a = realigned(product.a, tiling.a);
  const Loading b = realigned(product.b, tiling.b);
  if (!a.transposed || tiling.tile_m % depth == 0) tiling.a = a;
  if (!b.transposed || tiling.tile_n % depth == 0) tiling.b = b;
  return tiling;
}

/// Adds the tiling with this many stages, if it fits.
bool add_if_resident(const Product& product, Tiling tiling, int64_t stages,
                     std::vector<Tiling>& tilings) {
  tiling.stages = stages;
  for (const bool holds_totals : {true, false}) {
    tiling.holds_totals = holds_totals;
    share_registers(product, tiling);
    if (tiling.resident == 0) continue;
    tilings.push_back(tiling);
    return true;
  }
  return false;
}

void add_depths(const Product& product, const Tiling& tiling, std::vector<Tiling>& tilings) {
  // A streamed block's ring runs on into its next tile.
  const bool runs_on = tiling.method == Method::streamed && tiling.split == 1 &&
                       tiling.shares() > product.gpu.multiprocessors;
  const int64_t most = tiling.block_steps() * (runs_on ? 4 : 1);
  const Tiling preferred = for_unaligned_rows(product, tiling);
  for (const int64_t depth : {2, 3, 4, 6, 9}) {
    if (tiling.slices > 1 && (depth == 2 || depth == 9)) continue;
    const int64_t stages = std::min(depth, most);
    const bool starves =
        uses_wgmma(tiling.method) && stages < std::min<int64_t>(3, tiling.block_steps());
    if (!starves && !add_if_resident(product, preferred, stages, tilings))
      add_if_resident(product, tiling, stages, tilings);
    if (stages == most || (multiplies_strict_f32(tiling.method) && depth == 4)) break;
  }
}

/// Adds the tiling, and its pairs if its loads are many enough to matter.
void add_alone_and_in_pairs(const Product& product, const Tiling& tiling,
                            std::vector<Tiling>& tilings) {
  constexpr int64_t kLeastOutputs = 8192;
  add_depths(product, tiling, tilings);
  if (tiling.method != Method::streamed || product.varies() || tiling.block_steps() < 4 ||
      tiling.tile_m * tiling.tile_n < kLeastOutputs ||
      3 * tiling.shares() < product.gpu.multiprocessors)
    return;
  for (const Multicast multicast : {Multicast::a, Multicast::b}) {
    Tiling paired = tiling;
    paired.multicast = multicast;
    count_tiles(product, paired);
    // An odd row of tiles gets an idle partner, if that adds little.
    const bool pairs_up = multicast == Multicast::a
                              ? paired.column_tiles % 2 == 0 && product.a.rows() >= paired.tile_m
                              : 7 * paired.row_tiles <= 8 * tiling.row_tiles;
    // Half of a step's windows might start past the last.
    const bool can_halve = !(multicast == Multicast::a ? product.a : product.b).windows;
    if (pairs_up && can_halve && fits_launch(paired)) add_depths(product, paired, tilings);
  }
}

/// Whether it could gain from sectors.cuh: a large output of short sums, in unaligned rows.
bool is_bound_by_split_sectors(const Product& product) {
  constexpr int64_t kMostSteps = 16;
  constexpr int64_t kLongestFormula = 32;
  const View& y = product.y;
  return y.block == 1 && y.strides.c == 1 && product.groups == 1 && y.row_stride() &&
         y.share_of_split_runs(kSectorBytes) > 0 &&
         real(product.samples) * real(y.rows()) * real(y.extents.c) >= 1 << 16 &&
         product.steps(product.tap_depth()) <= kMostSteps &&
         product.arithmetic.formula_cost.operations <= kLongestFormula;
}

/// Calls visit(tiling) for each method and shape that suits the product. If `is_lean`, methods
/// are left out that a better one of this GPU always beats on aligned operands.
template <class Visit>
void for_each_shape(const Product& product, bool is_lean, bool stores_sectors, const Visit& visit) {
  for (const Method method : methods_for(product)) {
    const bool is_outdone = uses_fma(method) ? product.gpu.has_fast_f64
                                             : method == Method::mma && product.gpu.has_wgmma() &&
                                                   !product.arithmetic.tf32;
    Tiling tiling{method, 0, 0, 0, 0};
    tiling.stores_sectors = stores_sectors;
    if ((is_lean && is_outdone) || !choose_loading(product, tiling)) continue;
    for (const Shape& shape : shapes_of(method, stores_sectors)) {
      std::tie(tiling.tile_m, tiling.tile_n, tiling.warps_m, tiling.warps_n) =
          std::tie(shape.tile_m, shape.tile_n, shape.warps_m, shape.warps_n);
      count_tiles(product, tiling);
      if (suits(product, tiling) && fits_launch(tiling)) visit(tiling);
    }
  }
}

}  // namespace

int64_t chain_ends(const Product& product, const Tiling& tiling) {
  const Arithmetic& arithmetic = product.arithmetic;
  if (arithmetic.is_quantized() || tiling.method == Method::mma64) return 0;
  return (tiling.block_steps() * arithmetic.step_depth() - 1) /
         (uses_fma(tiling.method) ? arithmetic.longest_fma_chain()
                                  : arithmetic.longest_mma_chain());
}

int64_t last_quarters(const Product& product, const Tiling& tiling) {
  // A last step of its own doubles the loop's code, and wgmma must not branch.
  const int64_t most_steps = multiplies_strict_f32(tiling.method) ? 8 : 1;
  if (product.extents.are_generic || tiling.steps > most_steps || tiling.split * tiling.slices > 1)
    return 4;
  const int64_t depth = product.arithmetic.step_depth();
  return ceil_div(product.a.taps() * tiling.tap_depth - (tiling.steps - 1) * depth, depth / 4);
}

std::vector<Tiling> candidate_tilings(const Route& route) {
  std::vector<Tiling> tilings;
  const Product& product = *route.product();
  for_each_shape(product, !route.is_direct(), false, [&](Tiling tiling) {
    add_alone_and_in_pairs(product, tiling, tilings);
    // Eight blocks is the largest cluster that every device can run.
    for (tiling.split = 2; tiling.split <= 8; ++tiling.split) {
      if (may_split(product, tiling)) add_depths(product, tiling, tilings);
    }
    tiling.split = 1;
    for (const int64_t slices : route.slice_counts(tiling.tiles, tiling.steps, 4)) {
      // Clusters do few parts of a small tile better.
      if (product.gpu.is_hopper_or_later() && slices <= 8 && tiling.tile_m * tiling.tile_n <= 4096)
        continue;
      tiling.slices = slices;
      tiling.out_access = route.product(slices)->out_access();
      tiling.channel_operands = 0;
      add_alone_and_in_pairs(*route.product(slices), tiling, tilings);
    }
  });
  if (is_bound_by_split_sectors(product)) {
    for_each_shape(product, !route.is_direct(), true,
                   [&](const Tiling& tiling) { add_depths(product, tiling, tilings); });
  }
  return tilings;
}

std::optional<Tiling> resized(Tiling tiling, const Product& product) {
  count_tiles(product, tiling);
  return tiling.shares() <= kMaxExtent ? std::optional(tiling) : std::nullopt;
}

std::optional<Tiling> generic_tiling(const Product& product, const Product& exemplar) {
  Tiling tiling{exemplar.arithmetic.is_strict_f32() ? Method::fma : Method::mma, 64, 64, 2, 2, 3};
  choose_loading(exemplar, tiling);
  tiling.tap_depth = product.tap_depth();
  tiling.steps = product.steps(tiling.tap_depth);
  tiling.resident = 1;
  count_tiles(product, tiling);
  const auto allows = [](const View& view, const Loading& loading) {
    return loading.access <=
           (loading.transposed ? view.access_along_rows() : view.access_along_channels());
  };
  const bool serves = allows(product.a, tiling.a) &&
                      (!product.packed_b.empty() || allows(product.b, tiling.b)) &&
                      tiling.out_access <= product.out_access() && fits_launch(tiling);
  return serves ? std::optional(tiling) : std::nullopt;
}

}  // namespace shapejit::gpu
