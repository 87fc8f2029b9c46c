#include <algorithm>

#include "src/operations/attention/cuda/tiling.hpp"
#include "src/operations/attention/planners.hpp"
#include "src/targets/gpu/formula.hpp"
#include "src/targets/gpu/recipe_variants.hpp"

namespace shapejit::attention {
namespace {

using gpu::Architecture;

/// After the inputs.
constexpr int kOutputView = kMask + 1, kWorkspaceView = kMask + 2;

cuda::TensorMap map_of(const View& view, int64_t lines) {
  constexpr int kHalfBytes = 2;
  cuda::TensorMap map{
      .element_bytes = kHalfBytes, .rounds_to_tf32 = false, .lines = static_cast<unsigned>(lines)};
  map.extents[0] = view.axes[3].extent;
  for (std::size_t i = 0; i < 3; ++i) {
    const Axis& axis = view.axes[2 - i];
    const bool moves = axis.extent > 1 && axis.stride != 0;
    map.extents[i + 1] = moves ? axis.extent : 1;
    map.strides[i] = (moves ? axis.stride : view.axes[3].extent) * kHalfBytes;
  }
  return map;
}

void declare_view(gpu::RecipeStep& step, std::string_view name, int index, const View& view,
                  int64_t access) {
  step.prelude.open_struct(name).fixed_int("kIndex", index).fixed_int("kAccess", access);
  for (std::size_t axis = 0;
       const char* stride : {"kSampleStride", "kHeadStride", "kTokenStride"}) {
    const std::string number = fmt::format("{}Of{}", stride, name);
    step.numbers[number] = view.axes[axis++].stride;
    step.prelude.fixed("auto", stride, number);
  }
  step.prelude.close_struct();
}

gpu::RecipeStep step_of(const Geometry& g, const Access& access, const Tiling& tiling,
                        int64_t resident) {
  gpu::RecipeStep step{
      .template_name = tiling.is_streamed ? "attention/streamed" : "attention/gathered",
      .prelude = {access.is_wide, {}},
      .numbers = {{"kQueries", g.op.queries},
                  {"kKeys", g.keys},
                  {"kRowTiles", tiling.row_tiles(g)},
                  {"kTiles", tiling.tiles(g)},
                  {"kSliceKeys", tiling.key_tiles(g) * tiling.keys},
                  {"kMaskKeyStride", g.has_mask() ? g.mask.column() : 0}},
      .views = {{{kQueries}, {kKeys}, {kValues}, {kMask}, {Call::kOutputs}}}};
  gpu::declare_types(step.prelude, g.op.dtype, g.op.dtype);
  step.prelude.fixed_index("kHeads", g.op.heads)
      .fixed_index("kHeadsOfAKey", g.group())
      .fixed_index("kPackedHeads", tiling.packed_heads(g))
      .fixed_int("kWidth", g.op.width)
      .fixed_int("kColumns", tiling.columns(g))
      .variable_float("kScale", g.scale)
      .fixed_bool("kIsCausal", g.op.causal)
      .fixed_bool("kHasMask", g.has_mask())
      .fixed_bool("kIsAdditive", g.op.mask == Mask::additive)
      .fixed_int("kWarpsM", tiling.warps_m)
      .fixed_int("kWarpsN", tiling.warps_n)
      .fixed_int("kTileKeys", tiling.keys)
      .fixed_int("kStages", tiling.stages)
      .fixed_int("kQueryStages", tiling.memory(g).query_stages)
      .fixed_int("kSlices", tiling.slices)
      .fixed_int("kBlocksPerSm", resident)
      .fixed_int("kWorkspaceView", kWorkspaceView);
  declare_view(step, "Q", kQueries, g.q, access.q);
  declare_view(step, "K", kKeys, g.k, access.k);
  declare_view(step, "V", kValues, g.v, access.v);
  declare_view(step, "Mask", kMask, g.has_mask() ? g.mask : g.q, access.mask);
  declare_view(step, "Y", kOutputView, g.y, access.y);
  return step;
}

std::optional<gpu::Recipe> recipe_of(const Geometry& g, const Access& access, const Tiling& tiling,
                                     int64_t resident, const Architecture& gpu) {
  if (tiling.tiles(g) * tiling.rows() > kMaxExtent || (tiling.is_streamed && !access.has_maps))
    return std::nullopt;
  gpu::Recipe recipe{
      .algorithm = tiling.is_streamed ? "tma" : "mma",
      .parameters = fmt::format("tile={}x{} warps={}x{} stages={}", tiling.rows(), tiling.keys,
                                tiling.warps_m, tiling.warps_n, tiling.stages),
      .seconds = tiling.seconds(g, access, gpu)};
  gpu::RecipeStep step = step_of(g, access, tiling, resident);
  step.shape = {tiling.tiles(g), tiling.threads(), tiling.shared_bytes(g)};
  if (tiling.is_streamed) {
    step.shape.threads += tiling.threads() > 128 ? 128 : 32;
    // Causal tiles differ in length, and the hardware shares those out better.
    step.persistent_blocks = g.op.causal ? 0 : resident;
    step.maps = {{kQueries, map_of(g.q, tiling.rows())},
                 {kKeys, map_of(g.k, tiling.keys)},
                 {kValues, map_of(g.v, tiling.keys)}};
  }
  if (tiling.slices > 1) {
    recipe.parameters += fmt::format(" slices={}", tiling.slices);
    const int64_t partial_rows = g.op.batch * g.op.heads * g.op.queries * tiling.slices;
    step.views[kWorkspaceView] = recipe.add_workspace(partial_rows * (tiling.columns(g) + 4) * 4);
    recipe.steps.push_back(step);
    step.template_name = "attention/join_slices";
    step.shape = {tiling.tiles(g) / tiling.slices * tiling.rows(), 32, 0};
  }
  recipe.steps.push_back(std::move(step));
  return recipe;
}

void add_gathered_tilings(const Geometry& g, const Architecture& gpu, std::vector<Tiling>& all) {
  const int64_t rows = g.op.queries * g.group();
  for (const auto& [warps_m, warps_n] :
       {std::pair{1, 1}, {1, 4}, {1, 8}, {2, 2}, {2, 4}, {4, 1}, {4, 2}, {8, 1}}) {
    for (const int64_t warp_keys : {16, 32, 64}) {
      const int64_t keys = warp_keys * warps_n;
      if ((warps_m > 1 && rows <= 8L * warps_m) || (keys > 16 && keys >= 2 * g.keys) ||
          keys > 256 || (warp_keys == 16 && warps_n == 1 && g.keys > 16))
        continue;
      Tiling tiling{false, warps_m, warps_n, keys, g.keys > keys ? 4 : 2};
      all.push_back(tiling);
      // Slices fill the card when there are few queries.
      for (const int64_t blocks : {gpu.multiprocessors, 2 * gpu.multiprocessors}) {
        const int64_t slices =
            std::min({blocks / tiling.tiles(g), g.keys / (2 * keys), int64_t{64}});
        if (!g.op.causal && slices > all.back().slices) all.emplace_back(tiling).slices = slices;
      }
    }
  }
}

void add_streamed_tilings(const Geometry& g, const Architecture& gpu, std::vector<Tiling>& all) {
  for (const int64_t warps : {4, 8, 12}) {
    for (const int64_t keys : {64, 96, 128}) {
      if ((warps > 4 && g.op.queries <= 16 * (warps - 4)) || (keys > 64 && g.keys <= keys - 32))
        continue;
      Tiling tiling{true, warps, 1, keys, warps > 4 ? 6 : 4};
      while (tiling.stages > 3 &&
             gpu.resident_blocks(128, 8, tiling.shared_bytes(g)) < (warps > 4 ? 1 : 2))
        --tiling.stages;
      all.push_back(tiling);
    }
  }
}

std::vector<Tiling> tilings_of(const Geometry& g, const Access& access, const Architecture& gpu) {
  constexpr int64_t kWidest = 128;
  require<UnsupportedProblem>(g.op.width <= kWidest, "width", "the most on CUDA is {}", kWidest);
  std::vector<Tiling> all;
  add_gathered_tilings(g, gpu, all);
  if (gpu.has_wgmma() && type_of(g.op.dtype).is_half() && access.has_maps)
    add_streamed_tilings(g, gpu, all);
  std::erase_if(all, [&](const Tiling& tiling) { return tiling.resident(g, access, gpu) == 0; });
  return all;
}

}  // namespace

Plans plan_on_cuda(const Geometry& geometry, const Machine& machine) {
  const Architecture gpu(machine);
  const Access access({&geometry, 1}, alignment_of(geometry.op, machine));
  Plans plans;
  for (const Tiling& tiling : tilings_of(geometry, access, gpu)) {
    if (auto recipe =
            recipe_of(geometry, access, tiling, tiling.resident(geometry, access, gpu), gpu))
      plans.push_back(gpu::plan_of(std::move(*recipe), machine));
  }
  require<UnsupportedProblem>(!plans.empty(), "queries", "they need more blocks than a grid has");
  return plans;
}

std::unique_ptr<Plan> varying_plan_on_cuda(const RunTimeExtent& extent,
                                           const Resize<Attention>& resize,
                                           const Machine& machine) {
  const Architecture gpu(machine);
  const int64_t promised = extent.probes.back().extent;
  std::vector<Geometry> samples;
  for (const int64_t sample : gpu::sampled_extents(promised))
    samples.emplace_back(resize(sample).first);
  const auto access_with = [samples, machine](const Geometry& own) {
    std::vector<Geometry> alike = samples;
    alike.push_back(own);
    return Access(alike, alignment_of(own.op, machine));
  };
  const auto best_for = [&](int64_t usual) -> gpu::RecipeAt {
    const Geometry g(resize(usual).first);
    const Access access = access_with(g);
    std::vector<Tiling> tilings = tilings_of(g, access, gpu);
    // Their workspace would grow with the queries.
    std::erase_if(
        tilings, [&](const Tiling& one) { return one.slices > 1 && extent.axis != Varying::keys; });
    const Tiling best = std::ranges::min(
        tilings, {}, [&](const Tiling& one) { return one.seconds(g, access, gpu); });
    return
        [best, resident = best.resident(g, access, gpu), access_with, resize, gpu](int64_t value) {
          const Geometry own(resize(value).first);
          return recipe_of(own, access_with(own), best, resident, gpu);
        };
  };
  return gpu::plan_near_and_far(extent, best_for, machine);
}

}  // namespace shapejit::attention
