// Specializes and launches templates/cuda/conv/patched.cu.
#include <algorithm>

#include "src/operations/conv/cuda/algorithms.hpp"
#include "src/operations/conv/cuda/patching.hpp"

namespace shapejit::conv {
namespace {

class PatchedPlan final : public gpu::TemplatePlan {
 public:
  PatchedPlan(const gpu::SharedProduct& shared, Patching patching)
      : TemplatePlan(shared), p_(std::move(patching)) {}

  std::string algorithm() const override { return "patched"; }
  std::string parameters() const override {
    return fmt::format("tile={}x{} slab={} warps={} blocks={}{}", p_.rows(), p_.tile_n, p_.slab,
                       4 * p_.warpgroups, p_.resident, p_.layer->merged > 1 ? " merged" : "");
  }

  std::unique_ptr<TemplatePlan> resized(const gpu::SharedProduct& other) const override {
    return if_it_fits(*this, other);
  }
  bool fits() const { return p_.tiles(product().y) <= kMaxExtent; }

 private:
  std::string_view template_name() const override { return "conv/patched"; }
  gpu::Demand demand() const override { return demand_of(product(), p_); }

  gpu::Packer weight_packer() const override {
    constexpr int64_t kThreads = 256;
    const gpu::View& w = product().b;
    gpu::Packer packer;
    packer.packing = {
        .source_bytes = product().groups * w.extents.n * w.extents.c * w.taps() * w.element_bytes,
        .packed_bytes = p_.packed_bytes(),
        .format = fmt::format("{} patched {}x{} folds={} merged={}", product().packed_b, p_.slab,
                              p_.tile_n, p_.layer->folds, p_.layer->merged)};
    for (const auto& along : p_.layer->along) {
      for (const auto& phase : along.phases)
        packer.packing.format += fmt::format(" {}", phase.first_tap);
    }
    packer.own_launch = {ceil_div(p_.packed_bytes() / 16, kThreads), kThreads, 0};
    return packer;
  }

  static void declare_axis(cuda::Prelude& text, char letter, const PatchedLayer::Along& along) {
    std::vector<std::string> phases;
    for (const auto& [first_output, start, taps, first_tap, tap_step] : along.phases)
      phases.push_back(
          fmt::format("{{{}, {}, {}, {}, {}}}", first_output, start, taps, first_tap, tap_step));
    text.code(fmt::format("__constant__ const layout::PatchedPhase kPhases{}[] = {{{}}};\n", letter,
                          fmt::join(phases, ", ")));
    const std::pair<std::string_view, int64_t> numbers[] = {{"kPhaseCount", std::ssize(phases)},
                                                            {"kStep", along.step},
                                                            {"kDilation", along.dilation},
                                                            {"kOutStep", along.output_step},
                                                            {"kResidues", along.residues()}};
    for (const auto& [stem, value] : numbers) text.fixed_int(std::string(stem) + letter, value);
  }

  /// Each takes 4 registers, or 8 as single elements.
  int64_t loads_in_flight() const {
    const bool is_whole = product().a.access_along_channels() == 8 && !p_.layer->folds;
    const bool has_few_registers = p_.lends_registers || p_.resident * p_.threads() > 512;
    return (is_whole ? 8 : 4) / (has_few_registers ? 2 : 1);
  }

  cuda::Prelude prelude() const override {
    const gpu::Product& whole = product();
    // A patch runs further past the last pixel than a tile does.
    const auto furthest = static_cast<int64_t>(std::min(4 * whole.reach(), 0x1p62));
    cuda::Prelude text = whole.prelude(1, std::max(p_.packed_bytes(), furthest));
    whole.a.specialize(text, "A", whole.a.access_along_channels());
    whole.b.specialize(text, "B", 1);
    whole.y.specialize(text, "Y", whole.out_access());
    for (const SpatialAxis axis : {kDepth, kHeight, kWidth})
      declare_axis(text, "DHW"[axis], p_.layer->along[axis]);
    return text.fixed_bool("kFolds", p_.layer->folds)
        .variable_float("kSlope", p_.layer->slope)
        .fixed_index("kChannels", p_.layer->channels)
        .fixed_int("kMerged", p_.layer->merged)
        .fixed_int("kSlab", p_.slab)
        .fixed_int("kSlabs", p_.slabs())
        .fixed("long long", "kMostTerms", p_.most_taps() * p_.slabs() * p_.slab)
        .fixed_int("kTileN", p_.tile_n)
        .fixed_int("kColumnTiles", p_.column_tiles)
        .fixed_int("kFilterSets", p_.filter_sets)
        .fixed_int("kSetBytes", p_.set_bytes())
        .fixed_int("kWarpgroups", p_.warpgroups)
        .fixed_int("kBands", p_.bands)
        .fixed_index("kGridD", p_.layer->grid(whole.y)[kDepth])
        .fixed_int("kTileSlices", p_.tile_slices)
        .fixed_int("kTileH", p_.tile.h)
        .fixed_int("kTileW", p_.tile.w)
        .fixed_int("kPatchH", p_.patch().h)
        .fixed_int("kPatchW", p_.patch().w)
        .fixed_int("kPlanePixels", p_.plane_pixels())
        .fixed_int("kTilesH", p_.tiles_of_slice(whole.y).h)
        .variable_int("kTilesW", p_.tiles_of_slice(whole.y).w)
        .variable_int("kTiles", p_.tiles(whole.y))
        .fixed_int("kPatchStages", p_.patch_stages)
        .fixed_bool("kHoldsWeights", p_.holds_weights())
        .fixed_int("kWeightSlots", p_.weight_slots)
        .fixed_int("kSlotTaps", p_.slot_taps)
        .fixed_int("kLoaders", p_.loaders())
        .fixed_bool("kKeepsOffsets", p_.keeps_offsets(whole.a))
        .fixed_int("kLoadsInFlight", loads_in_flight())
        .fixed_bool("kLendsRegisters", p_.lends_registers)
        .fixed_int("kBlocksPerSm", p_.resident);
  }

  cuda::LaunchShape launch_shape(int64_t multiprocessors) const override {
    return {std::min(p_.tiles(product().y), multiprocessors * p_.resident), p_.threads(),
            p_.shared_bytes()};
  }

  Patching p_;
};

}  // namespace

void add_patched_plans(const Geometry& geometry, const gpu::SharedProduct& product, Plans& plans) {
  for (const Patching& patching : candidate_patchings(geometry, *product)) {
    auto plan = std::make_unique<PatchedPlan>(product, patching);
    if (plan->fits()) plans.push_back(std::move(plan));
  }
}

}  // namespace shapejit::conv
