// Plans and specializes templates/cuda/local/local_rows.cu.
#include "src/operations/local2d/cuda/rows.hpp"

#include <set>

#include "src/operations/local2d/cuda/layer_plan.hpp"

namespace shapejit::local2d {
namespace {

/// Of a thread in one step, which is unrolled. Two steps' weights are in registers at once.
constexpr int64_t kMostCopies = 64;
constexpr int64_t kMostWeights = 72;

class RowPlan final : public LayerPlan {
 public:
  RowPlan(const gpu::SharedProduct& shared, const SharedGeometry& layer, const RowTiling& tiling)
      : LayerPlan(shared, layer), tiling_(tiling) {}

  std::string algorithm() const override {
    return tiling_.tensor_cores ? "rows_mma64" : "rows_fma";
  }
  std::string parameters() const override {
    return fmt::format("tile={}x{}x{} warps={} turns={}", tiling_.positions, tiling_.tile_n,
                       tiling_.tile_k, tiling_.warps(), tiling_.turns);
  }

 private:
  std::string_view template_name() const override { return "local/local_rows"; }
  cuda::LaunchShape launch_shape(int64_t /*multiprocessors*/) const override {
    return {tiling_.blocks(), tiling_.threads(), tiling_.shared_bytes()};
  }

  gpu::Demand demand() const override { return demand_of(tiling_, product().gpu); }

  cuda::Prelude prelude() const override {
    return layer_prelude(tiling_)
        .fixed_int("kTurns", tiling_.turns)
        .variable_index("kSteps", tiling_.steps())
        .fixed_int("kStages", tiling_.stages())
        .fixed_int("kSharedBytes", tiling_.shared_bytes());
  }

  RowTiling tiling_;
};

void add_turns(RowTiling tiling, const gpu::Architecture& gpu, std::vector<RowTiling>& tilings) {
  const int64_t all_rows = tiling.work.channels * tiling.work.taps.h;
  const int64_t all_turns = ceil_div(all_rows, tiling.rows_of_turn());
  if (tiling.warps_d > 1 && 3 * all_turns * tiling.rows_of_turn() > 4 * all_rows) return;
  for (const int64_t turns : std::set{int64_t{1}, even_part(all_turns, 2), even_part(all_turns, 4),
                                      even_part(all_turns, 8)}) {
    tiling.turns = turns;
    tiling.resident =
        gpu.resident_blocks(tiling.threads(), tiling.registers(), tiling.shared_bytes());
    const int64_t copies = ceil_div(tiling.patch_words() * tiling.tile_n, tiling.threads());
    if (tiling.resident > 0 && copies <= kMostCopies && tiling.weights() <= kMostWeights &&
        tiling.blocks() <= kMaxExtent)
      tilings.push_back(tiling);
  }
}

void add_warps(RowTiling tiling, const gpu::Architecture& gpu, std::vector<RowTiling>& tilings) {
  const int64_t columns = tiling.work.columns;
  for (const int64_t positions :
       std::set{int64_t{1}, even_part(columns, 2), even_part(columns, 4), even_part(columns, 6),
                even_part(columns, 8), even_part(columns, 12)}) {
    tiling.positions = positions;
    for (const int64_t warps_d : {1, 2, 3, 4, 6, 8, 12}) {
      tiling.warps_d = warps_d;
      if (tiling.warps() >= 2 && tiling.warps() <= 16) add_turns(tiling, gpu, tilings);
    }
  }
}

}  // namespace

void add_row_plans(const gpu::SharedProduct& product, const SharedGeometry& geometry,
                   Plans& plans) {
  if (geometry->pass != Pass::forward || geometry->layer.dtype != DType::f32 ||
      product->b.access_along_channels() < 4) {
    return;
  }
  const Work work(*geometry);
  std::vector<RowTiling> tilings;
  if (work.images <= 8) {
    for (const int64_t tile_k : tile_sides(work.filters, 4, 32))
      add_warps({{work, false, tile_sides(work.images, 1, 8).front(), tile_k}}, product->gpu,
                tilings);
  }
  if (work.images > 4 && product->gpu.has_fast_f64) {
    for (const int64_t tile_n : tile_sides(work.images, 8, 64)) {
      for (const int64_t tile_k : tile_sides(work.filters, 16, 32))
        if (tile_n * tile_k <= 1024)
          add_warps({{work, true, tile_n, tile_k}}, product->gpu, tilings);
    }
  }
  for (const RowTiling& tiling : tilings)
    plans.push_back(std::make_unique<RowPlan>(product, geometry, tiling));
}

}  // namespace shapejit::local2d
