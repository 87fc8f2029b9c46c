// Plans of templates/cuda/nest/rows.cu, and the launches that follow a sliced one.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <ranges>

#include "src/targets/gpu/nest/stage.hpp"

namespace shapejit::gpu {
namespace {

constexpr int64_t kLeastThreads = 128;
constexpr int64_t kMostThreads = 1024;
constexpr int64_t kSummaryBytes = 16;

/// Simplified, with the kept loops first.
struct Arranged : NestStage {
  explicit Arranged(NestStage stage) : NestStage(std::move(stage)) {
    simplify(alike, kViewOfX);
    const std::vector<Loop>& loops = own().loops;
    is_along = loops.back().is_reduced();
    has_short_runs = is_along && loops.size() > 2 && !loops[loops.size() - 2].is_reduced() &&
                     own().loops_that(true).size() > 1;
    kept_loops = own().loops_that(false).size();
    change_each([](Nest& nest) {
      std::ranges::stable_partition(nest.loops,
                                    [](const Loop& loop) { return !loop.is_reduced(); });
    });
    vector_loop = (is_along ? loops.size() : kept_loops) - 1;
    while (!is_multiple(vector_loop, width) ||
           std::max<int64_t>(access(kViewOfX, vector_loop, width), 1) < width)
      width = is_generic ? 1 : width / 2;
  }

  int64_t term_vectors(const Nest& nest) const { return nest.terms() / (is_along ? width : 1); }
  int64_t kept_vectors() const {
    return turns_of(own().loops_that(false)) / (is_along ? 1 : width);
  }

  bool is_along;
  /// Whether other rows lie between the runs of a row, as do groups of channels in nhwc.
  bool has_short_runs;
  std::size_t kept_loops, vector_loop;
  int64_t width = 16 / size_of(own().types[kViewOfX]);
};

struct Teams {
  int64_t capacity() const { return members * held; }

  int64_t lanes, members, held;
  bool is_sliced = false;
  int64_t split = 1;  ///< The blocks of a cluster.
};

/// Small blocks spread better, but an SM takes a while to start each.
int64_t threads_of(const Arranged& stage, const Teams& teams) {
  constexpr int64_t kManyBlocks = 3000;
  const int64_t all = turns_of(stage.alike.back().loops_that(false)) /
                      (stage.is_along ? 1 : stage.width) * teams.members;
  int64_t threads = std::max(teams.lanes * teams.members, kLeastThreads);
  while (!stage.is_generic && teams.split == 1 && threads < (stage.is_along ? 512 : 256) &&
         all / threads > kManyBlocks)
    threads *= 2;
  return threads;
}

/// The bytes that a warp reads without a gap.
int64_t run_bytes_of(const Arranged& stage, const Teams& teams) {
  const int64_t along = stage.own().loops[stage.vector_loop].extent / stage.width;
  int64_t vectors = teams.lanes * (along <= teams.lanes ? teams.members : 1);
  if (stage.is_along)
    vectors = stage.has_short_runs ? along : teams.members >= along ? 32 : teams.members;
  return std::max<int64_t>(vectors, 1) * stage.width * size_of(stage.own().types[kViewOfX]);
}

NestDemand demand_of(const Arranged& stage, const Teams& teams, const cuda::LaunchShape& shape) {
  const Nest& nest = stage.own();
  const int64_t elements = teams.held * stage.width;
  const int64_t operands = nest.views() - kFirstOperandView;
  const double statistics = (nest.normalizes() ? 3 : 1) * real(stage.is_along ? 1 : stage.width);
  const int64_t exchanges = int64_t{4} * std::countr_zero<std::uint64_t>(teams.members) +
                            teams.lanes * teams.members / 16 + 2 * (teams.split - 1);
  const double each = nest.normalizes() ? 8 + real(operands) + stage.formula_operations() : 2;
  // A block that holds much has long spells with no loads in flight.
  const double idling =
      real(elements * std::max<int64_t>(teams.lanes * teams.members / 256, 1)) / 640;
  // A normalization keeps the place of each vector, which beyond 8 takes it many registers.
  const double crowding = nest.normalizes() ? std::pow(std::max(real(teams.held) / 8, 1.0), 2) : 1;
  return {
      .blocks = shape.blocks,
      .threads = shape.threads,
      .registers = 24 + elements * (nest.normalizes() ? 3 : 2) / 2,
      .instructions = 30 + statistics * real(exchanges) + real(elements) * each +
                      real(teams.held * (4 + 4 * std::ssize(nest.loops))) * crowding,
      .bytes = nest.bytes() *
               (1 + idling + (stage.has_short_runs ? 48 : 8) / real(run_bytes_of(stage, teams))),
      .cluster_barriers = teams.split == 1    ? 0
                          : nest.normalizes() ? 2
                                              : 1};
}

/// Gives a view dense strides over the kept loops, and none over the others.
void number_rows(Nest& nest, NestView view) {
  int64_t rows = 1;
  for (Loop& loop : nest.loops | std::views::reverse)
    loop.strides[view] = loop.is_reduced() ? 0 : std::exchange(rows, rows * loop.extent);
}

void add_rows(const Arranged& stage, const Teams& teams, Recipe& recipe) {
  const Nest& nest = stage.own();
  const int64_t terms = stage.term_vectors(nest);
  const int64_t slices = std::max(ceil_div(terms, teams.capacity()), teams.split);
  const int64_t threads = threads_of(stage, teams);
  const int64_t operands = nest.views() - kFirstOperandView;
  RecipeStep step = stage.step("nest/rows", stage.vector_loop, stage.width);
  step.numbers.insert({{"kKeptVectors", stage.kept_vectors()},
                       {"kTermVectors", terms},
                       {"kSlices", slices},
                       {"kSliceStride", teams.is_sliced ? turns_of(nest.loops_that(false)) : 0},
                       {"kDivisor", nest.divisor}});
  step.prelude.fixed_int("kKeptLoops", static_cast<int64_t>(stage.kept_loops))
      .fixed_int("kThreads", threads)
      .fixed_int("kSplit", teams.split)
      .macro("CLUSTER",
             teams.split > 1 ? fmt::format("__cluster_dims__({}, 1, 1)", teams.split) : "")
      .fixed_int("kLanes", teams.lanes)
      .fixed_int("kTeam", teams.members)
      .fixed_int("kHeld", teams.held)
      .fixed_bool("kIsSliced", teams.is_sliced)
      .fixed_bool("kLoadsOperandsEarly", teams.held * stage.width * operands <= 32);
  // Code that holds whole rows must differ from any that would need slices.
  if (!teams.is_sliced) step.prelude.fixed_bool("kHoldsRows", slices == teams.split);
  step.shape = {slices * ceil_div(stage.kept_vectors(), threads / teams.members), threads, 0};
  recipe.seconds += seconds_of(demand_of(stage, teams, step.shape), stage.gpu);
  if (recipe.steps.empty()) {
    recipe.algorithm = "rows";
    recipe.parameters =
        fmt::format("lanes={} team={} held={}", teams.lanes, teams.members, teams.held);
    if (teams.is_sliced) recipe.parameters += " sliced";
    if (teams.split > 1) recipe.parameters += fmt::format(" split={}", teams.split);
  }
  recipe.steps.push_back(std::move(step));
}

/// What follows a sliced launch must not depend on the run-time extent, so the largest decides.
void add_best(std::vector<NestChoice> (*choices_of)(const NestStage&), const NestStage& stage,
              Recipe& recipe) {
  NestStage largest = stage;
  largest.alike.front() = stage.alike.back();
  best_of(choices_of(largest), largest)(stage, recipe);
}

/// The launch that leaves a partial result for each slice of each row. Returns the number of slices
/// for each of the stage's nests.
std::vector<int64_t> add_slices(const Arranged& stage, const Teams& teams, const Address& partials,
                                Recipe& recipe) {
  Arranged first = stage;
  first.views[kViewOfY] = partials;
  std::vector<int64_t> slices;
  first.change_each([&](Nest& nest) {
    slices.push_back(ceil_div(stage.term_vectors(nest), teams.capacity()));
    nest.types[kViewOfY] = DType::f32;
    nest.divisor = 1;
    number_rows(nest, kViewOfY);
  });
  first.drop_formula();
  add_rows(first, teams, recipe);
  return slices;
}

int64_t partial_results(const Arranged& stage, const Teams& teams) {
  return turns_of(stage.own().loops_that(false)) *
         ceil_div(stage.term_vectors(stage.own()), teams.capacity());
}

void add_sliced_reduction(const Arranged& stage, const Teams& teams, Recipe& recipe) {
  NestStage rest = stage;
  rest.views[kViewOfX] = recipe.add_workspace(4 * partial_results(stage, teams));
  const std::vector<int64_t> slices = add_slices(stage, teams, rest.views[kViewOfX], recipe);
  for (std::size_t i = 0; Nest & nest : rest.alike) {
    nest.loops = nest.loops_that(false);
    nest.types[kViewOfX] = DType::f32;
    number_rows(nest, kViewOfX);
    nest.loops.push_back({slices[i++], {turns_of(nest.loops)}, Loop::Role::reduced});
  }
  add_best(rows_choices, rest, recipe);
}

/// `parts` is the whole, or that with the elements of its short runs as rows of their own.
void add_sliced_normalization(const Arranged& whole, const Arranged& parts, const Teams& teams,
                              Recipe& recipe) {
  const int64_t rows = turns_of(whole.own().loops_that(false));
  const int64_t part_rows = turns_of(parts.own().loops_that(false));
  const Address summaries = recipe.add_workspace(kSummaryBytes * partial_results(parts, teams));
  const Address normalizers = recipe.add_workspace(kSummaryBytes * part_rows);
  const int64_t slices = add_slices(parts, teams, summaries, recipe).front();

  RecipeStep merge = whole.step("nest/merge", whole.vector_loop, 1);
  merge.numbers.insert({{"kSlices", slices},
                        {"kSliceStride", part_rows},
                        {"kRun", part_rows / rows},
                        {"kTerms", whole.own().terms()}});
  merge.prelude.fixed_int("kThreads", kLeastThreads)
      .fixed_int("kSplit", 1)
      .fixed_int("kLanes", 1)
      .fixed_int("kTeam", kLeastThreads);
  merge.shape = {rows, kLeastThreads, 0};
  merge.views = {summaries, normalizers};
  recipe.steps.push_back(std::move(merge));
  const double own_parts = real(ceil_div(slices * part_rows / rows, kLeastThreads));
  recipe.seconds += seconds_of({rows, kLeastThreads, 32, 200 + 400 * own_parts, 0}, whole.gpu);

  NestStage last = whole;
  last.views[kSideView] = normalizers;
  last.change_each([&](Nest& nest) {
    // With a Normalizer for each element of a run, neighbouring runs join into one loop.
    if (&parts != &whole) nest.loops.back().role = Loop::Role::kept;
    number_rows(nest, kSideView);
    for (Loop& loop : nest.loops) loop.role = Loop::Role::kept;
  });
  add_best(map_choices, last, recipe);
}

Arranged with_runs_apart(const Arranged& whole) {
  NestStage parts = whole;
  parts.drop_formula();
  parts.change_each([](Nest& nest) {
    nest.loops.back().role = Loop::Role::kept;
    number_rows(nest, kViewOfY);
  });
  return Arranged(parts);
}

/// The ways for a team of one size to get through a row.
void add_teams(const Arranged& stage, int64_t lanes, int64_t members, std::vector<Teams>& all) {
  const int64_t most_held = std::min<int64_t>((members * lanes > 512 ? 32 : 64) / stage.width, 32);
  const int64_t needed = ceil_div(stage.term_vectors(stage.alike.back()), members);
  if (needed <= most_held) all.push_back({lanes, members, needed});
  for (int64_t split = 2; split <= 8 && stage.gpu.is_hopper_or_later(); split *= 2) {
    const int64_t held = ceil_div(needed, split);
    if (lanes * members >= 256 && split <= needed && held <= most_held)
      all.push_back({lanes, members, held, false, split});
  }
  for (int64_t held = most_held; held >= most_held / 4 && lanes * members == 256; held /= 2) {
    if (held < needed) all.push_back({lanes, members, held, true});
  }
}

std::vector<Teams> teams_of(const Arranged& stage) {
  const Nest& largest = stage.alike.back();
  const int64_t terms = stage.term_vectors(largest);
  const int64_t side_by_side =
      stage.is_along ? 1 : largest.loops[stage.vector_loop].extent / stage.width;
  const auto most_lanes =
      static_cast<int64_t>(std::bit_ceil<std::uint64_t>(std::min<int64_t>(side_by_side, 32)));
  if (stage.is_generic) {
    constexpr int64_t kHeld = 4;
    const int64_t lanes = stage.is_along ? 1 : 8;
    const int64_t members = stage.is_along && terms <= 32 * kHeld ? 32 : 256 / lanes;
    return {{lanes, members, kHeld, terms > members * kHeld}};
  }
  std::vector<Teams> all;
  for (int64_t lanes = most_lanes; lanes >= std::min<int64_t>(most_lanes, 2); lanes /= 4) {
    // The warps of a team meet in shared memory, which has room for 8 wide ones.
    const int64_t most_threads = lanes > 1 || !stage.is_along ? 256 : kMostThreads;
    for (int64_t members = 1; members < 2 * terms && lanes * members <= most_threads;
         members *= 2) {
      add_teams(stage, lanes, members, all);
    }
  }
  return all;
}

}  // namespace

std::vector<NestChoice> rows_choices(const NestStage& stage) {
  const Arranged arranged(stage);
  std::vector<NestChoice> choices;
  for (const Teams& teams : teams_of(arranged)) {
    choices.emplace_back([teams](const NestStage& own, Recipe& recipe) {
      const Arranged whole(own);
      if (!teams.is_sliced) {
        add_rows(whole, teams, recipe);
      } else if (whole.own().normalizes()) {
        add_sliced_normalization(whole, whole, teams, recipe);
      } else {
        add_sliced_reduction(whole, teams, recipe);
      }
    });
  }
  if (!arranged.has_short_runs || !stage.own().normalizes()) return choices;
  for (const Teams& teams : teams_of(with_runs_apart(arranged))) {
    if (!teams.is_sliced) continue;
    choices.emplace_back([teams](const NestStage& own, Recipe& recipe) {
      const Arranged whole(own);
      add_sliced_normalization(whole, with_runs_apart(whole), teams, recipe);
      recipe.parameters += " apart";
    });
  }
  return choices;
}

}  // namespace shapejit::gpu
