// The host's side of templates/cuda/linear/.
#include "src/operations/linear/cuda/recipe.hpp"

#include <numeric>

#include "src/targets/gpu/formula.hpp"
#include "src/targets/gpu/nest/stage.hpp"

namespace shapejit::linear {
namespace {

using layout::kLineBytes;

// The epilogue is a nest's, which leaves these views free.
constexpr int kViewOfW = kSideView, kXScalesView = kMostViews, kZerosView = kXScalesView,
              kWScalesView = kMostViews + 1, kOffsetsView = kMostViews + 2;

/// An operand as produce.cuh sees it. Sizes count bytes.
struct Box {
  void declare(cuda::Prelude& prelude, std::string_view name) const {
    prelude.open_struct(name)
        .fixed_int("kView", view)
        .fixed_int("kAccess", access)
        .fixed_int("kLines", lines)
        .fixed_int("kPlanes", planes)
        .fixed("long long", "kSpan", span)
        .fixed("long long", "kLineStride", line_stride)
        .fixed("long long", "kPlaneStride", plane_stride)
        .fixed("long long", "kMatrixStride", matrix_stride)
        .close_struct();
  }

  gpu::MappedView map(int64_t all_lines, int64_t matrices) const {
    const bool spans_rows = planes == 1 && plane_stride == kLineBytes;
    cuda::TensorMap own{.element_bytes = 1,
                        .rounds_to_tf32 = false,
                        .lines = static_cast<unsigned>(lines),
                        .planes = static_cast<unsigned>(planes)};
    std::ranges::copy(std::array{spans_rows ? span : kLineBytes, all_lines,
                                 spans_rows ? 1 : span / plane_stride, matrices},
                      own.extents.begin());
    std::ranges::copy(
        std::array{line_stride, plane_stride, matrices > 1 ? matrix_stride : line_stride},
        own.strides.begin());
    return {view, own};
  }

  int view;
  int64_t access, lines, planes;
  int64_t span, line_stride, plane_stride, matrix_stride;
};

Box box_of_x(const Tiling& tiling, const Layer& layer) {
  const int64_t size = layer.element_bytes();
  return {kViewOfX,
          layer.x_access,
          tiling.held_tokens(layer),
          tiling.lines,
          layer.op.k * size,
          layer.x().front().stride * size,
          kLineBytes,
          0};
}

int64_t lines_of_w(const Layer& layer) {
  return layer.is_low_bit() ? layer.lines() * layer.op.bits : layer.halves() * layer.op.n;
}

Box box_of_w(const Tiling& tiling, const Layer& layer) {
  if (layer.is_low_bit()) {
    return {kViewOfW,
            layer.w_access,
            tiling.lines * layer.op.bits,
            tiling.columns / 16,
            layer.packed_matrix_bytes(),
            kLineBytes,
            lines_of_w(layer) * kLineBytes,
            layer.packed_matrix_bytes()};
  }
  const int64_t size = layer.element_bytes();
  const auto [expert, row, term] = layer.strides_of_experts(layer.w());
  return {kViewOfW,          layer.w_access, tiling.columns, tiling.lines,
          layer.op.k * size, row * size,     kLineBytes,     expert * size};
}

Packing packing_of(const Layer& layer) {
  if (!layer.is_low_bit()) return {};
  Packing packing{.source_bytes = 1,
                  .packed_bytes = layer.matrices() * layer.packed_matrix_bytes(),
                  .format = fmt::format(
                      "cuda linear bits={} {}", layer.op.bits,
                      packed_shape(layer.matrices(), layer.halves(), layer.op.n, layer.op.k))};
  for (const Axis& axis : layer.w()) {
    packing.source_bytes += (axis.extent - 1) * std::abs(axis.stride);
    packing.source_origin += (axis.extent - 1) * std::max<int64_t>(-axis.stride, 0);
  }
  return packing;
}

NestProblem epilogue_of(const Layer& layer) {
  return {Nest::Kind::copy, layer.op.dtype, output("y", layer.out_dtype(), layer.y()),
          layer.formula, layer.alignment};
}

gpu::RecipeStep step_with_epilogue(int64_t width, const Layer& layer,
                                   std::span<const Layer> others) {
  std::vector<NestProblem> alike;
  std::ranges::transform(others, std::back_inserter(alike), epilogue_of);
  const gpu::NestStage stage(epilogue_of(layer), alike, layer.gpu);
  const int64_t token_stride = layer.x_scales().front().stride;
  gpu::RecipeStep step{
      .template_name = "linear/linear",
      .prelude = {stage.needs_wide_index() || std::abs(token_stride) > kMaxExtent, {}},
      .numbers = {{"kM", layer.op.m}, {"kTokenStrideOfXScales", token_stride}},
      .views = stage.views};
  gpu::declare_types(step.prelude, layer.op.dtype, layer.out_dtype());
  stage.declare_views(step, 1, width);
  gpu::define_activation(step.prelude, layer.op.gate, layer.op.dtype);
  step.views[kViewOfW] = {Call::kInputs + kSecondFactor};
  step.views[kXScalesView] = {layer.is_fp8() ? Geometry::kXScalesSlot : layer.w_zeros_slot()};
  step.views[kWScalesView] = {layer.w_scales_slot()};
  step.views[kOffsetsView] = {layer.offsets_slot()};
  return step;
}

void declare_layer(const Layer& layer, cuda::Prelude& text) {
  const Linear& op = layer.op;
  text.fixed_int("kN", op.n)
      .fixed_int("kK", op.k)
      .fixed_int("kExperts", op.experts)
      .fixed_int("kHalves", layer.halves())
      .fixed_int("kBits", op.bits)
      .macro("IS_LOW_BIT", layer.is_low_bit() ? 1 : 0)
      .fixed_int("kGroup", op.group)
      .fixed_int("kGroups", layer.groups())
      .fixed_bool("kHasZeros", op.zeros)
      .fixed_int("kScalesAccess", std::gcd(op.n, std::clamp<int64_t>(layer.alignment / 2, 1, 8)))
      .fixed_int("kLinesOfW", lines_of_w(layer))
      .fixed_int("kXScalesView", kXScalesView)
      .fixed_int("kWScalesView", kWScalesView)
      .fixed_int("kZerosView", kZerosView)
      .fixed_int("kOffsetsView", kOffsetsView);
  text.open_struct("XScales")
      .fixed("auto", "kTokenStride", "kTokenStrideOfXScales")
      .fixed("long long", "kGroupStride", layer.x_scales().back().stride)
      .close_struct();
  const auto declare = [&](std::string_view name, const std::vector<Axis>& axes, const char* second,
                           const char* third) {
    const std::array<int64_t, 3> strides = layer.strides_of_experts(axes);
    text.open_struct(name)
        .fixed("long long", "kExpertStride", strides[0])
        .fixed("long long", second, strides[1])
        .fixed("long long", third, strides[2])
        .close_struct();
  };
  declare("WScales", layer.w_scales(), "kGroupStride", "kColumnStride");
  declare("Source", layer.w(), "kRowStride", "kTermStride");
}

void declare_tiling(const Tiling& tiling, const Layer& layer, cuda::Prelude& text) {
  const int64_t resident = tiling.resident(layer);
  const bool is_one_wave = !layer.m_varies && tiling.most_tiles(layer) * tiling.split <=
                                                  resident * layer.gpu.multiprocessors;
  text.macro("USES_TMA", tiling.uses_tma ? 1 : 0)
      .macro("USES_WGMMA", tiling.uses_wgmma ? 1 : 0)
      .macro("CLUSTER_BLOCKS", tiling.split)
      .macro("TOKENS_FIRST", tiling.has_tokens_first ? 1 : 0)
      .fixed_int("kTokens", tiling.tokens)
      .fixed_int("kTileColumns", tiling.columns)
      .fixed_int("kWarpsN", tiling.warps_n)
      .fixed_int("kWarpsK", tiling.warps_k)
      .fixed_int("kBands", tiling.bands() * layer.halves())
      .fixed_int("kSplit", tiling.split)
      .fixed_int("kLines", tiling.lines)
      .fixed_int("kSteps", tiling.steps(layer))
      .fixed_int("kStageGroups", tiling.stage_groups(layer))
      .fixed_int("kProducerThreads", tiling.producer_threads(layer))
      .fixed_bool("kLendsRegisters", tiling.lends_registers(layer))
      .fixed_int("kBlocksPerSm", resident)
      .fixed_bool("kIsOneWave", is_one_wave);
  const Tiling::Memory memory = tiling.memory(layer);
  text.open_struct("Ring")
      .fixed_int("kStages", tiling.stages)
      .fixed_int("kOffset", 0)
      .fixed_int("kOffsetOfW", memory.offset_of_w)
      .fixed_int("kHalfBytes", memory.half_bytes)
      .fixed_int("kStageBytes", memory.stage_bytes)
      .fixed_int("kScalesOffset", memory.scales_offset)
      .fixed_int("kScalesBytes", memory.scales_bytes)
      .fixed_int("kSumsOffset", memory.sums_offset)
      .fixed_int("kBarrierOffset", memory.barrier_offset)
      .close_struct();
}

std::string parameters_of(const Tiling& tiling) {
  return fmt::format("tile={}x{} warps={}x{} stages={}x{}{}{}", tiling.tokens, tiling.columns,
                     tiling.warps_n, tiling.warps_k, tiling.stages, tiling.lines,
                     tiling.split > 1 ? fmt::format(" split={}", tiling.split) : "",
                     tiling.has_tokens_first ? " tokens_first"
                     : tiling.uses_tma       ? " tma"
                                             : "");
}

}  // namespace

std::optional<gpu::Recipe> recipe_of(const Tiling& tiling, const Layer& layer,
                                     std::span<const Layer> others) {
  const int64_t blocks = tiling.most_tiles(layer) * tiling.split;
  if (blocks > kMaxExtent) return std::nullopt;
  gpu::RecipeStep step = step_with_epilogue(tiling.has_tokens_first ? 8 : 4, layer, others);
  declare_layer(layer, step.prelude);
  declare_tiling(tiling, layer, step.prelude);
  const Box x = box_of_x(tiling, layer);
  const Box w = box_of_w(tiling, layer);
  x.declare(step.prelude, "BoxOfX");
  w.declare(step.prelude, "BoxOfW");
  if (tiling.uses_tma)
    step.maps = {x.map(layer.op.m, 1), w.map(lines_of_w(layer), layer.matrices())};
  step.shape = {blocks, tiling.threads() + tiling.producer_threads(layer),
                tiling.memory(layer).total};
  step.persistent_blocks = tiling.slices() == 1 ? tiling.resident(layer) : 0;
  gpu::Recipe recipe{.algorithm = tiling.uses_wgmma ? "wgmma" : "mma",
                     .parameters = parameters_of(tiling),
                     .weights = packing_of(layer),
                     .estimate = [tiling, layer] { return seconds_of(tiling, layer); }};
  recipe.steps.push_back(std::move(step));
  return recipe;
}

}  // namespace shapejit::linear
