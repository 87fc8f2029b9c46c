// Plans of templates/cuda/nest/map.cu.
#include <algorithm>

#include "src/targets/gpu/nest/stage.hpp"

namespace shapejit::gpu {
namespace {

constexpr int64_t kThreads = 256;

/// Vectors run along the last loop. A gather's share one index.
NestStage arranged(NestStage stage) {
  simplify(stage.alike, kViewOfY);
  if (stage.own().gathers() && stage.own().loops.back().strides[kSideView] != 0)
    stage.change_each([](Nest& nest) { nest.loops.emplace_back(); });
  return stage;
}

/// If x is contiguous along another loop than y, neighbouring threads run along that one, after
/// enough vectors to fill a sector of y.
void interleave_transposed(NestStage& stage, int64_t width) {
  constexpr int64_t kSectorBytes = 32;
  const std::vector<Loop>& loops = stage.alike.back().loops;
  const std::size_t last = loops.size() - 1;
  const int64_t run = std::max(kSectorBytes / size_of(stage.own().types[kViewOfY]), width);
  const auto along_x =
      std::ranges::find(loops, 1, [](const Loop& loop) { return loop.strides[kViewOfX]; }) -
      loops.begin();
  if (stage.own().samples() || std::cmp_greater_equal(along_x, last) ||
      loops[last].strides[kViewOfX] == 0 || !stage.is_multiple(last, run))
    return;
  stage.change_each([&](Nest& nest) {
    const Loop runs{run, nest.loops.back().strides};
    nest.loops.back().extent /= run;
    for (int64_t& stride : nest.loops.back().strides) stride *= run;
    std::rotate(nest.loops.begin() + along_x, nest.loops.begin() + along_x + 1, nest.loops.end());
    nest.loops.push_back(runs);
  });
}

void declare_sampling(const Nest& nest, cuda::Prelude& text) {
  text.macro("SAMPLES", nest.samples() ? 1 : 0);
  if (!nest.samples()) return;
  const auto declare = [&](std::string_view name, std::string_view loop, Loop::Role role,
                           const layout::SampledAxis<int64_t>& axis) {
    text.fixed_int(loop, std::ranges::find(nest.loops, role, &Loop::role) - nest.loops.begin())
        .fixed(
            "layout::SampledAxis<Index>", name,
            fmt::format("{{layout::Sampling({}), {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {:a}f}}",
                        static_cast<int>(axis.sampling), axis.inputs, axis.outputs, axis.most_taps,
                        axis.kernel, axis.stride, axis.dilation, axis.pad, axis.averages,
                        axis.counted_first, axis.counted_end, axis.scale));
  };
  text.code("#include \"templates/taps.hpp\"\n");
  declare("kDown", "kHeightLoop", Loop::Role::height, nest.sampled[0]);
  declare("kAcross", "kWidthLoop", Loop::Role::width, nest.sampled[1]);
}

double instructions_of_a_vector(const NestStage& stage, int64_t width) {
  const Nest& nest = stage.own();
  const std::size_t last = nest.loops.size() - 1;
  const auto accesses = [&](int view) {
    // A warp's scattered accesses take a turn for each few lanes.
    constexpr double kScattered = 4;
    const int64_t access = stage.access(view, last, width);
    const bool scatters = access == 1 && width > 1;
    return 2 * (access == 0 ? 1 : real(width / access) * (scatters ? kScattered : 1));
  };
  double taps = 1;
  for (const auto& axis : nest.sampled) taps *= real(axis.most_taps);
  const bool samples_each = nest.loops[last].role != Loop::Role::kept;
  double all = 6 * real(std::ssize(nest.loops)) + real(width) * (stage.formula_operations() + 1) +
               taps * (accesses(kViewOfX) + real(width) * (samples_each ? 4 : 2));
  for (int view = kViewOfY; view < nest.views(); ++view) all += accesses(view);
  return all;
}

void add_map(NestStage stage, int64_t width, int64_t turns, Recipe& recipe) {
  interleave_transposed(stage, width);
  const Nest& nest = stage.own();
  const int64_t vectors =
      turns_of(nest.loops) / nest.loops.back().extent * ceil_div(nest.loops.back().extent, width);
  RecipeStep step = stage.step("nest/map", nest.loops.size() - 1, width);
  step.numbers["kVectors"] = vectors;
  step.prelude.fixed_int("kThreads", kThreads)
      .fixed_int("kTurns", turns)
      .fixed_int("kSideBytes", size_of(nest.types[kSideView]))
      .fixed_index("kTableRows", nest.table_rows)
      .fixed_index("kTableStride", nest.table_stride);
  declare_sampling(nest, step.prelude);
  step.shape = {ceil_div(vectors, kThreads * turns), kThreads, 0};
  const int64_t registers = (nest.samples() ? 40 : 16) + turns * (2 + width * (nest.views() - 2));
  recipe.seconds +=
      seconds_of({step.shape.blocks, kThreads, registers,
                  15 + real(turns) * instructions_of_a_vector(stage, width), nest.bytes()},
                 stage.gpu);
  if (recipe.steps.empty()) {
    recipe.algorithm = "map";
    recipe.parameters = fmt::format("width={} turns={}", width, turns);
  }
  recipe.steps.push_back(std::move(step));
}

}  // namespace

std::vector<NestChoice> map_choices(const NestStage& stage) {
  const int64_t longest = arranged(stage).alike.back().loops.back().extent;
  std::vector<NestChoice> choices;
  for (int64_t width = 1; width <= stage.widest() && width < 2 * longest; width *= 2) {
    for (const int64_t turns : {1, 2, 4, 8}) {
      if (turns * width > (stage.own().samples() ? 8 : 32)) continue;
      choices.emplace_back([width, turns](const NestStage& own, Recipe& recipe) {
        add_map(arranged(own), width, turns, recipe);
      });
    }
  }
  return choices;
}

}  // namespace shapejit::gpu
