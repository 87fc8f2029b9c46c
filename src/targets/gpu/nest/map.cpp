// Plans of templates/cuda/nest/map.cu and sliding.cu.
#include <algorithm>
#include <cmath>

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

/// The loop along which x is contiguous, if y is so along another; else -1.
int64_t transposed_loop(const NestStage& stage) {
  const std::vector<Loop>& loops = stage.alike.back().loops;
  const auto along_x =
      std::ranges::find(loops, 1, [](const Loop& loop) { return loop.strides[kViewOfX]; });
  const bool is_transposed =
      !stage.own().samples() && along_x < loops.end() - 1 && loops.back().strides[kViewOfX] != 0;
  return is_transposed ? along_x - loops.begin() : -1;
}

/// Neighbouring threads run along that loop, after enough vectors to fill so many bytes of y.
void interleave_transposed(NestStage& stage, int64_t width, int64_t run_bytes) {
  const int64_t along_x = transposed_loop(stage);
  const int64_t run = std::max(run_bytes / size_of(stage.own().types[kViewOfY]), width);
  if (along_x < 0 || !stage.is_multiple(stage.own().loops.size() - 1, run)) return;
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

struct Mapping {
  int64_t width, turns;
  bool shares_work;      ///< Its turns are along the shared_loop().
  bool crosses = false;  ///< They are along the transposed_loop(), and one load serves them all.
};

bool may_cross(const NestStage& stage, int64_t turns) {
  const int64_t loop = transposed_loop(stage);
  return loop >= 0 && !stage.own().gathers() && stage.is_multiple(loop, turns) &&
         stage.access(kViewOfX, loop, turns) == turns;
}

/// A loop along which a thread's taps or Normalizers stay the same; -1 if there is none.
int64_t shared_loop(const NestStage& stage, int64_t turns) {
  const Nest& nest = stage.alike.back();
  const bool has_work = nest.normalizes() || nest.loops.back().is_sampled();
  for (int64_t i = std::ssize(nest.loops) - 2; has_work && i >= 0; --i) {
    const Loop& loop = nest.loops[i];
    if (!loop.is_sampled() && loop.strides[kSideView] == 0 && stage.is_multiple(i, turns)) return i;
  }
  return -1;
}

double instructions_of(const NestStage& stage, const Mapping& mapping) {
  const Nest& nest = stage.own();
  const std::size_t last = nest.loops.size() - 1;
  const double width = real(mapping.width);
  const auto accesses = [&](int view) {
    // A warp's scattered accesses take a turn for each few lanes.
    constexpr double kScattered = 4;
    const int64_t access = stage.access(view, last, mapping.width);
    return 2 *
           (access == 0 ? 1 : width / real(access) * (access == 1 && width > 1 ? kScattered : 1));
  };
  double taps = 1;
  for (const auto& axis : nest.sampled) taps *= real(axis.most_taps);
  double shared = 6 * real(std::ssize(nest.loops));
  double own = width * (stage.formula_operations() + 1 + 2 * taps) +
               (mapping.crosses ? 2 * width / real(mapping.turns) : taps * accesses(kViewOfX));
  if (nest.loops[last].is_sampled()) {
    // Each element has its own taps, and a warp's loads of one tap span this many lines of L1.
    const auto& across = nest.sampled_along(nest.loops[last]);
    const double lines =
        width * real(across.inputs * size_of(nest.types[kViewOfX])) / real(4 * across.outputs);
    shared += width * (30 + 2 * taps);
    // A thread that has more loads than this in flight leaves too little room for others.
    constexpr double kLoadsInFlight = 18;
    own = width * (stage.formula_operations() + taps * (3 + 3 * lines)) *
          std::sqrt(std::max(real(mapping.turns) * taps / kLoadsInFlight, 1.0));
  }
  if (nest.normalizes())
    shared += nest.loops[last].strides[kSideView] != 0 ? 12 * width * width : 4;
  for (int view = kViewOfY; view < nest.views(); ++view) own += accesses(view);
  const bool locates_once = mapping.shares_work || mapping.crosses;
  return 15 + real(mapping.turns) * own + (locates_once ? 1 : real(mapping.turns)) * shared;
}

void add_map(NestStage stage, const Mapping& mapping, Recipe& recipe) {
  constexpr int64_t kSectorBytes = 32;
  const auto [width, turns, shares_work, crosses] = mapping;
  if (!shares_work) interleave_transposed(stage, width, crosses ? 2 * kSectorBytes : kSectorBytes);
  const int64_t turn_loop = crosses       ? transposed_loop(stage)
                            : shares_work ? shared_loop(stage, turns)
                                          : -1;
  const Nest& nest = stage.own();
  const int64_t vectors =
      turns_of(nest.loops) / nest.loops.back().extent * ceil_div(nest.loops.back().extent, width);
  RecipeStep step = stage.step("nest/map", nest.loops.size() - 1, width);
  step.numbers["kVectors"] = turn_loop >= 0 ? vectors / turns : vectors;
  step.prelude.fixed_int("kThreads", kThreads)
      .fixed_int("kTurns", turns)
      .fixed_int("kTurnLoop", turn_loop)
      .fixed_bool("kCrosses", crosses)
      .fixed_int("kSideBytes", size_of(nest.types[kSideView]))
      .fixed_index("kTableRows", nest.table_rows)
      .fixed_index("kTableStride", nest.table_stride);
  declare_sampling(nest, step.prelude);
  step.shape = {ceil_div(vectors, kThreads * turns), kThreads, 0};
  const int64_t registers = (nest.samples() ? 40 : 16) + turns * (2 + width * (nest.views() - 2));
  recipe.seconds += seconds_of(
      {step.shape.blocks, kThreads, registers, instructions_of(stage, mapping), nest.bytes()},
      stage.gpu);
  if (recipe.steps.empty()) {
    recipe.algorithm = "map";
    recipe.parameters = fmt::format("width={} turns={}{}", width, turns,
                                    shares_work ? " shared"
                                    : crosses   ? " crossed"
                                                : "");
  }
  recipe.steps.push_back(std::move(step));
}

/// Whether neighbouring scanlines share rows of x, and a window of those fits in registers.
bool may_slide(const Nest& nest) {
  constexpr int64_t kMostTaps = 5;
  if (!nest.samples() || nest.loops.back().role == Loop::Role::height) return false;
  const auto& down = nest.sampled[0];
  return down.dilation == 1 && std::max(down.most_taps, nest.sampled[1].most_taps) <= kMostTaps &&
         down.inputs < down.outputs * down.most_taps;
}

void add_sliding(const NestStage& stage, int64_t width, int64_t run, Recipe& recipe) {
  constexpr int64_t kSlidingThreads = 128;
  constexpr double kWaitForARow = 0.35e-6;
  const Nest& nest = stage.own();
  const Loop& last = nest.loops.back();
  const auto& down = nest.sampled[0];
  const int64_t threads = turns_of(nest.loops) / last.extent / down.outputs *
                          ceil_div(last.extent, width) * ceil_div(down.outputs, run);
  RecipeStep step = stage.step("nest/sliding", nest.loops.size() - 1, width);
  step.numbers["kVectors"] = threads;
  step.prelude.fixed_int("kThreads", kSlidingThreads).fixed_int("kRun", run);
  declare_sampling(nest, step.prelude);
  step.shape = {ceil_div(threads, kSlidingThreads), kSlidingThreads, 0};

  // As instructions_of() counts them.
  const double lanes = real(width);
  const auto& across = nest.sampled[1];
  const double lines =
      lanes * real(across.inputs * size_of(nest.types[kViewOfX])) / real(4 * across.outputs);
  const double tap = last.is_sampled() ? lanes * (3 + 3 * lines) : 2 * lanes + 2;
  const double rows = real(run * down.inputs) / real(down.outputs) + real(down.most_taps - 1);
  const double instructions =
      40 + 30 * (last.is_sampled() ? lanes : 1) +
      rows * (real(across.most_taps) * tap + lanes * real(down.most_taps - 1) + 6) +
      real(run) * (20 + lanes * (stage.formula_operations() + 1 + real(down.most_taps)));
  const int64_t registers = 32 + width * (down.most_taps + (last.is_sampled() ? 6 : 2));
  recipe.seconds += seconds_of(
      {step.shape.blocks, kSlidingThreads, registers, instructions, nest.bytes()}, stage.gpu);
  recipe.seconds += rows * kWaitForARow;
  recipe.algorithm = "sliding";
  recipe.parameters = fmt::format("width={} run={}", width, run);
  recipe.steps.push_back(std::move(step));
}

}  // namespace

std::vector<NestChoice> map_choices(const NestStage& stage) {
  const NestStage simple = arranged(stage);
  const int64_t longest = simple.alike.back().loops.back().extent;
  std::vector<NestChoice> choices;
  const auto add = [&](const Mapping& mapping) {
    choices.emplace_back([mapping](const NestStage& own, Recipe& recipe) {
      add_map(arranged(own), mapping, recipe);
    });
  };
  if (stage.is_generic) {
    const std::size_t last = simple.own().loops.size() - 1;
    const bool is_wide = simple.is_multiple(last, stage.widest()) &&
                         simple.access(kViewOfY, last, stage.widest()) > 1;
    add({is_wide ? stage.widest() : 1, 2, false});
    return choices;
  }
  for (int64_t width = 1; width <= stage.widest() && width < 2 * longest; width *= 2) {
    for (int64_t turns = 1; turns <= 8 && turns * width <= 32; turns *= 2) {
      if (turns * width <= 8 || !stage.own().samples()) add({width, turns, false});
      if (turns > 1 && shared_loop(simple, turns) >= 0) add({width, turns, true});
      if (turns > 1 && width > 1 && may_cross(simple, turns)) add({width, turns, false, true});
    }
    for (const int64_t run : {4, 8, 16}) {
      if (!may_slide(simple.own()) || run >= 2 * simple.own().sampled[0].outputs) break;
      choices.emplace_back([width, run](const NestStage& own, Recipe& recipe) {
        add_sliding(arranged(own), width, run, recipe);
      });
    }
  }
  return choices;
}

}  // namespace shapejit::gpu
