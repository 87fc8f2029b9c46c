// Plans templates/cuda/conv/few_channels.cu.
#include <algorithm>
#include <bit>

#include "src/operations/conv2d/cuda/algorithms.hpp"

namespace shapejit::conv2d {
namespace {

using gpu::Product;

/// Beyond this, a pixel fills most of an implicit GEMM's step.
constexpr int64_t kMostGroupBytes = 64;

/// How the filters are packed, which all the plans of a layer share.
struct Filters {
  explicit Filters(const Product& product)
      : element_bytes(product.a.element_bytes),
        group_bytes(product.a.extents.c * element_bytes <= 4
                        ? 4
                        : round_up(product.a.extents.c * element_bytes, 8)),
        products(ceil_div(product.a.window.taps() * group_bytes, 32)),
        tile_n(std::clamp<int64_t>(std::bit_ceil<std::uint64_t>(product.columns()), 16, 64)),
        column_tiles(ceil_div(product.columns(), tile_n)) {}

  int64_t bytes_of_group() const { return products * 32 * tile_n; }

  int64_t element_bytes, group_bytes;
  int64_t products;  // Of 32 bytes each.
  int64_t tile_n, column_tiles;
};

Size2d patch_of(const Window& window, Size2d tile) {
  return {(tile.h - 1) * window.stride.h + window.reach().h,
          (tile.w - 1) * window.stride.w + window.reach().w};
}

/// The tile of at most this many pixels that covers an image with the fewest tiles and loads.
Size2d best_tile(const gpu::View& x, int64_t pixels) {
  const Size2d grid = x.grid();
  const auto cost = [&](Size2d tile) {
    const Size2d patch = patch_of(x.window, tile);
    const double loads =
        real(patch.h) * real(patch.w) / real(x.window.stride.h * x.window.stride.w);
    return real(ceil_div(grid.h, tile.h) * ceil_div(grid.w, tile.w)) * (2 * real(pixels) + loads);
  };
  Size2d best = 1;
  for (int64_t width = 1; width <= std::min(pixels, grid.w); ++width) {
    const Size2d tile(even_part(grid.h, pixels / width), width);
    if (cost(tile) <= cost(best)) best = tile;
  }
  return best;
}

class FewChannelsPlan final : public gpu::TemplatePlan {
 public:
  FewChannelsPlan(const gpu::SharedProduct& shared, int64_t slab_groups, int64_t warps_m,
                  int64_t bands)
      : TemplatePlan(shared),
        filters_(*shared),
        slab_groups_(slab_groups),
        warps_m_(warps_m),
        bands_(bands),
        tile_(best_tile(shared->a, warps_m * bands * 16)),
        patch_(patch_of(shared->a.window, tile_)),
        access_(shared->a.access_along_channels()),
        exchanges_(gpu::has_narrow_stores(*shared, filters_.tile_n / 8)) {
    exchanges_ = exchanges_ && resident() > 0;
  }

  std::string algorithm() const override { return "few_channels"; }
  std::string parameters() const override {
    return fmt::format("tile={}x{} groups={} warps={} bands={}", tile_.h, tile_.w, slab_groups_,
                       warps(), bands_);
  }

  std::unique_ptr<TemplatePlan> resized(const gpu::SharedProduct& other) const override {
    return if_it_fits(*this, other);
  }

  bool fits() const {
    constexpr int64_t kLongestPatch = 1 << 16;
    const bool half_empty = bands_ > 1 && 2 * tile_.h * tile_.w <= warps_m_ * bands_ * 16;
    return !half_empty && std::max(patch_.h, patch_.w) < kLongestPatch && resident() > 0 &&
           tiles() * filter_sets() < kMaxExtent;
  }

 private:
  int64_t warps() const { return warps_m_ * slab_groups_; }
  int64_t slabs() const { return ceil_div(product().groups, slab_groups_); }
  int64_t filter_sets() const { return slabs() * filters_.column_tiles; }
  Size2d tiles_of_image() const {
    return {ceil_div(product().y.extents.h, tile_.h), ceil_div(product().y.extents.w, tile_.w)};
  }
  int64_t tiles() const { return product().a.extents.n * tiles_of_image().h * tiles_of_image().w; }

  /// Padded so that the windows of neighbouring lanes lie in different banks.
  int64_t pixel_bytes() const {
    const int64_t slab = slab_groups_ * filters_.group_bytes;
    const int64_t shift = std::min<int64_t>(filters_.group_bytes, 32) / product().a.window.stride.w;
    const int64_t unit = std::max<int64_t>(access_ * filters_.element_bytes, 8);
    return slab % 64 == 0 ? slab + round_up(std::max<int64_t>(shift, 1), unit) : slab;
  }
  bool is_async() const { return access_ * filters_.element_bytes >= 4; }
  int64_t slab_bytes() const { return slab_groups_ * filters_.bytes_of_group(); }
  int64_t exchange_offset() const {
    return round_up(slab_bytes() + patch_.h * patch_.w * pixel_bytes(), 16);
  }
  int64_t shared_bytes() const {
    return exchange_offset() + (exchanges_ ? warps() * layout::exchange_bytes(filters_.tile_n) : 0);
  }
  int64_t resident() const {
    const int64_t channels = filters_.tile_n / (product().arithmetic.is_quantized() ? 4 : 8) +
                             product().arithmetic.formula_cost.registers(filters_.tile_n / 8);
    return product().gpu.resident_blocks(
        32 * warps(), bands_ * (filters_.tile_n / 2 + 12) + channels + (is_async() ? 64 : 80),
        shared_bytes());
  }

  std::string_view template_name() const override { return "conv/few_channels"; }

  layout::FragmentOrder order() const {
    const int64_t groups = slabs() * slab_groups_;
    return {groups, groups * filters_.column_tiles, filters_.bytes_of_group(),
            static_cast<int>(filters_.tile_n)};
  }
  int64_t packed_bytes() const { return order().sets * (order().set_bytes + filters_.tile_n * 4); }

  gpu::Packer weight_packer() const override {
    const int64_t size = filters_.element_bytes;
    return {product(),
            product().b,
            order(),
            {order().groups, filters_.column_tiles * filters_.tile_n, filters_.group_bytes / size,
             filters_.products * 32 / size},
            fmt::format("{} few_channels {}x{}x{}", product().packed_b, order().groups,
                        filters_.tile_n, filters_.group_bytes),
            packed_bytes()};
  }

  cuda::Prelude prelude() const override {
    cuda::Prelude text = product().prelude(product().tap_depth(), packed_bytes());
    product().a.specialize(text, "A", access_);
    product().y.specialize(text, "Y", product().out_access());
    return text.fixed_int("kGroupBytes", filters_.group_bytes)
        .fixed_int("kTileN", filters_.tile_n)
        .fixed_int("kColumnTiles", filters_.column_tiles)
        .fixed_int("kSlabGroups", slab_groups_)
        .fixed_int("kSlabs", slabs())
        .fixed_int("kWarpsM", warps_m_)
        .fixed_int("kBands", bands_)
        .fixed_int("kTileH", tile_.h)
        .fixed_int("kTileW", tile_.w)
        .fixed_int("kTilesH", tiles_of_image().h)
        .variable_int("kTilesW", tiles_of_image().w)
        .variable_int("kTiles", tiles())
        .fixed_int("kPatchH", patch_.h)
        .fixed_int("kPatchW", patch_.w)
        .fixed_int("kPixelBytes", pixel_bytes())
        .fixed_bool("kExchanges", exchanges_)
        .fixed_int("kExchangeOffset", exchange_offset())
        .fixed_int("kBlocksPerSm", resident());
  }

  cuda::LaunchShape launch_shape(int64_t multiprocessors) const override {
    const int64_t walkers =
        std::clamp<int64_t>(multiprocessors * resident() / filter_sets(), 1, tiles());
    return {filter_sets() * walkers, 32 * warps(), shared_bytes()};
  }

  gpu::Demand demand() const override {
    const auto& cost = gpu::costs().few_channels;
    const Product& whole = product();
    const double products = real(filters_.products);
    const double octets = real(filters_.tile_n) / 8;
    const double mmas = products * octets * real(bands_);
    const double loads = products * (octets + real(2 * bands_));
    const double patch_bytes = real(patch_.h * patch_.w * slab_groups_ * filters_.group_bytes);
    const int64_t access_bytes = access_ * filters_.element_bytes;

    const double fill = is_async() ? cost.async_unit * patch_bytes / real(access_bytes)
                                   : cost.element * patch_bytes / real(filters_.element_bytes);
    // An unrolled loop keeps an address for each of its loads.
    const bool spills =
        filters_.products <= 40 && filters_.products * bands_ > 64 && filters_.group_bytes < 32;
    const double outputs = real(bands_ * 16 * filters_.tile_n);
    const double per_output =
        exchanges_ ? cycles_per_exchanged_output(whole)
                   : cycles_per_output(whole, std::min(whole.out_access(), filters_.tile_n / 8));
    const double warp = cost.mma * mmas * 2048 / whole.gpu.macs_per_cycle + cost.load * loads +
                        (whole.arithmetic.is_quantized() ? cost.quantized_output : cost.output) *
                            outputs * per_output;
    return {.tiles = tiles() * filter_sets(),
            .resident = resident(),
            .start = cost.start + cost.filter_byte * real(slab_bytes()),
            .busy = real(warps()) * warp * (spills ? cost.spilled : 1) + fill,
            .latency = cost.tile_latency + (is_async() ? 0 : cost.elements_latency) +
                       cost.product_latency * products * (spills ? cost.spilled : 1) +
                       cost.output_latency * outputs / 32,
            .l2_bytes = patch_bytes,
            .memory_factor = cost.memory,
            .split_sectors = split_sectors(whole, whole.y.strides.c == 1 ? 32 : 8)};
  }

  Filters filters_;
  int64_t slab_groups_, warps_m_, bands_;
  Size2d tile_, patch_;
  int64_t access_;
  bool exchanges_;
};

}  // namespace

void add_few_channels_plans(const gpu::SharedProduct& product, Plans& plans) {
  const Filters filters(*product);
  const bool depthwise =
      product->groups > 1 && product->a.extents.c == 1 && product->y.extents.c < 4;
  if (product->arithmetic.is_strict_f32() || product->packed_b.empty() || depthwise ||
      product->a.depth.exists() || filters.group_bytes > kMostGroupBytes) {
    return;
  }
  // A slab reads at least a whole sector of each pixel.
  const int64_t least_groups = std::min(product->groups, ceil_div(32, filters.group_bytes));
  for (int64_t groups = 1; groups <= 8 && groups < 2 * product->groups; groups *= 2) {
    if (groups < least_groups || groups * filters.group_bytes > int64_t{2} * gpu::kLineBytes)
      continue;
    for (int64_t warps = std::max<int64_t>(groups, 4); warps <= 8; warps *= 2) {
      for (int64_t bands = 1; bands <= 4 && bands * filters.tile_n <= 128; bands *= 2) {
        auto plan = std::make_unique<FewChannelsPlan>(product, groups, warps / groups, bands);
        if (plan->fits()) plans.push_back(std::move(plan));
      }
    }
  }
}

}  // namespace shapejit::conv2d
