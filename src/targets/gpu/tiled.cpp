// Specializes and launches templates/cuda/product/gathered_product.cu and streamed_product.cu.
#include "src/targets/gpu/product_plans.hpp"
#include "src/targets/gpu/tensor_maps.hpp"
#include "src/targets/gpu/tiling.hpp"

namespace shapejit::gpu {
namespace {

class TiledPlan final : public TemplatePlan {
 public:
  TiledPlan(const SharedProduct& shared, const Tiling& tiling)
      : TemplatePlan(shared), tiling_(tiling) {}

  std::string algorithm() const override { return std::string(algorithm_of(tiling_.method)); }
  std::string parameters() const override {
    return fmt::format("tile={}x{} warps={} stages={} split={}{}{}", tiling_.tile_m, tiling_.tile_n,
                       tiling_.warps_m * tiling_.warps_n, tiling_.stages, tiling_.split,
                       tiling_.stores_sectors ? " sectors" : "",
                       !tiling_.pairs()                    ? ""
                       : tiling_.multicast == Multicast::a ? " multicast=a"
                                                           : " multicast=b");
  }

  std::unique_ptr<TemplatePlan> resized(const SharedProduct& other) const override {
    const std::optional<Tiling> tiling = gpu::resized(tiling_, *other);
    if (!tiling) return nullptr;
    auto plan = std::make_unique<TiledPlan>(other, *tiling);
    return !is_streamed() || plan->tensor_maps()[0] ? std::move(plan) : nullptr;
  }

 private:
  bool is_streamed() const { return tiling_.method == Method::streamed; }
  PackedLines packed() const { return {product(), tiling_.tap_depth}; }

  std::string_view template_name() const override {
    return is_streamed() ? "product/streamed_product" : "product/gathered_product";
  }
  Demand demand() const override { return demand_of(product(), tiling_); }
  double memory_bytes() const override { return product().memory_bytes(tiling_.slices); }
  Packer weight_packer() const override { return packed().packer(); }

  /// The tiles that run at once then cover a squarish part of y, and so read the least of A and B.
  int64_t panel_tiles() const {
    constexpr int64_t kMostColumns = 2048;
    int64_t tiles = std::min(tiling_.column_tiles, kMostColumns / tiling_.tile_n);
    while (tiling_.column_tiles % tiles != 0 || tiles % tiling_.loaders_of_a() != 0) --tiles;
    return tiles;
  }

  /// TMA is slow to fill in rows past the last. No sum of theirs is stored, so any bits will do.
  int64_t loaded_rows() const {
    return tiling_.a.transposed ? tiling_.tile_m : std::min(tiling_.tile_m, product().a.rows());
  }

  cuda::Prelude prelude() const override {
    cuda::Prelude text = product().prelude(tiling_.tap_depth, packed().bytes());
    product().a.specialize(text, "A", tiling_.a.access);
    product().b.specialize(text, "B", tiling_.b.access);
    product().y.specialize(text, "Y", tiling_.out_access);
    packed().specialize(text);
    if (is_streamed()) text.variable_int("kLoadedRows", loaded_rows());
    return text
        .fixed("Method", "kMethod", fmt::format("Method({})", static_cast<int>(tiling_.method)))
        .fixed_bool("kTransposedA", tiling_.a.transposed)
        .fixed_bool("kTransposedB", tiling_.b.transposed)
        .fixed_bool("kAlongLinesA", tiling_.a.along_lines)
        .fixed_bool("kAlongLinesB", tiling_.b.along_lines)
        .fixed_bool("kRealignsA", tiling_.a.realigns)
        .fixed_bool("kRealignsB", tiling_.b.realigns)
        .fixed_bool("kExchanges", tiling_.exchanges)
        .fixed_bool("kStoresSectors", tiling_.stores_sectors)
        .fixed_int("kWarpRoomBytes", tiling_.warp_room_bytes())
        .fixed_int("kColumnStep", tiling_.column_step())
        .fixed_bool("kWindowedA", tiling_.windowed)
        .fixed_int("kTileM", tiling_.tile_m)
        .fixed_int("kTileN", tiling_.tile_n)
        .variable_int("kRowTiles", tiling_.row_tiles)
        .variable_int("kColumnTiles", tiling_.column_tiles)
        .variable_int("kPanelTiles", panel_tiles())
        .fixed_int("kWarpsM", tiling_.warps_m)
        .fixed_int("kWarpsN", tiling_.warps_n)
        .fixed_int("kStages", tiling_.stages)
        .fixed_int("kSplit", tiling_.split)
        .fixed_int("kSlices", tiling_.slices)
        .fixed_int("kLastQuarters", last_quarters(product(), tiling_))
        .variable_int("kBlockSteps", tiling_.block_steps())
        .fixed_bool("kHoldsTotals", tiling_.holds_totals)
        .fixed_bool("kLendsRegisters", tiling_.lends_registers)
        .fixed_bool("kMulticastsA", tiling_.multicast == Multicast::a)
        .fixed_bool("kMulticastsB", tiling_.multicast == Multicast::b)
        .macro("CLUSTER_BLOCKS", tiling_.cluster())
        .fixed_int("kBlocksPerSm", tiling_.resident);
  }

  cuda::LaunchShape launch_shape(int64_t multiprocessors) const override {
    cuda::LaunchShape shape{tiling_.shares(), tiling_.launched_threads(), tiling_.shared_bytes()};
    if (is_streamed() && tiling_.split == 1)
      shape.blocks =
          std::min(shape.blocks, round_up(multiprocessors * tiling_.resident, tiling_.cluster()));
    return shape;
  }

  TensorMaps tensor_maps() const override {
    TensorMaps maps;
    if (!is_streamed()) return maps;
    const Product& whole = product();
    maps[0] = tiling_.windowed ? windows_map(whole, whole.a, loaded_rows())
                               : matrix_map(whole, whole.a, tiling_.a.transposed, loaded_rows());
    if (whole.packed_b.empty())
      maps[1] = matrix_map(whole, whole.b, tiling_.b.transposed, tiling_.tile_n);
    if (auto& a = maps[0]) a->lines /= tiling_.loaders_of_a();
    if (auto& b = maps[1]) b->lines /= tiling_.loaders_of_b();
    return maps;
  }

  Tiling tiling_;
};

}  // namespace

void add_tiled_plans(const Route& route, Plans& plans) {
  for (const Tiling& tiling : candidate_tilings(route)) {
    route.add(std::make_unique<TiledPlan>(route.product(tiling.slices), tiling), tiling.slices,
              plans);
  }
}

std::unique_ptr<Plan> generic_tiled_plan(const GenericProducts& products) {
  const auto plan_of = [&](const Product& product) {
    const std::optional<Tiling> tiling = generic_tiling(product, products.exemplar);
    return tiling ? std::make_unique<TiledPlan>(std::make_shared<Product>(product), *tiling)
                  : nullptr;
  };
  auto own = plan_of(products.own);
  return own ? TemplatePlan::if_served(std::move(own), *plan_of(products.exemplar)) : nullptr;
}

}  // namespace shapejit::gpu
