#include "src/operations/gemm/cuda/doubles.hpp"

#include <cmath>
#include <numeric>
#include <set>

#include "src/core/operation.hpp"
#include "src/targets/gpu/formula.hpp"
#include "src/targets/gpu/recipe_variants.hpp"
#include "templates/chains.hpp"

namespace shapejit::gemm {
namespace {

// With the formula's operands where a nest has them.
constexpr int kViewOfB = kSideView, kBiasView = kMostViews, kResidualView = kMostViews + 1,
              kPartialView = kMostViews + 2;

struct Tiling {
  int64_t rows() const { return 8 * row_blocks * warps_m; }
  int64_t columns() const { return 8 * column_blocks * warps_n; }
  /// Those of a long sum stay in registers, and else in shared memory.
  bool holds_totals() const { return row_blocks * column_blocks <= 16; }
  int64_t teams() const { return warps_m * warps_n == 1 ? 4 : 1; }
  int64_t threads() const { return 32 * warps_m * warps_n * teams(); }
  int64_t slice_depth(const Gemm& gemm) const { return round_up(ceil_div(gemm.k, slices), depth); }
  int64_t blocks(const Gemm& gemm) const {
    return ceil_div(gemm.batch * slices * ceil_div(gemm.m, rows()) * ceil_div(gemm.n, columns()),
                    teams());
  }
  int64_t shared_bytes(const Gemm& gemm) const {
    const auto panel = [&](int64_t lines, bool is_along_terms) {
      return lines * depth + 4 * (is_along_terms ? lines : depth);
    };
    const int64_t totals =
        !holds_totals() && slice_depth(gemm) > kLongestChain ? rows() * columns() : 0;
    return 8 * teams() * (stages * (panel(rows(), !gemm.ta) + panel(columns(), gemm.tb)) + totals);
  }
  int64_t resident(const Gemm& gemm, const gpu::Architecture& gpu) const {
    const int64_t blocks = row_blocks * column_blocks;
    const int64_t totals = holds_totals() && slice_depth(gemm) > kLongestChain ? 4 * blocks : 0;
    return gpu.resident_blocks(threads(), 4 * (blocks + row_blocks + column_blocks) + totals + 40,
                               shared_bytes(gemm));
  }

  int64_t row_blocks, column_blocks;  ///< Of 8, for each warp.
  int64_t warps_m, warps_n;
  int64_t depth = 16, stages = 3, slices = 1;
};

/// Its constants are estimates from times on an H200.
double seconds_of(const Tiling& tiling, const Gemm& gemm, const gpu::Architecture& gpu) {
  constexpr double kLaunch = 1.5e-6;
  constexpr double kLatency = 0.8e-6;
  constexpr double kBytesPerCycle = 44;
  constexpr double kExposed = 0.1;
  // With so many threads, an SM waits for as long as it multiplies.
  constexpr double kFewThreads = 24;
  const double fmas_per_cycle = gpu.has_fast_f64 ? 128 : gpu.sm == 80 ? 64 : 2;
  const double busiest = real(ceil_div(tiling.blocks(gemm), gpu.multiprocessors));
  const double terms = busiest * real(tiling.teams() * tiling.slice_depth(gemm));
  const double steps = real(tiling.slice_depth(gemm) / tiling.depth);
  const double together = std::min(busiest, real(tiling.resident(gemm, gpu)));
  const double outputs = real(gemm.batch) * real(gemm.m * gemm.n);
  const std::array limits = {
      terms * real(tiling.rows() * tiling.columns()) / fmas_per_cycle / gpu.hertz *
          (1 + kFewThreads / (together * real(tiling.threads()))),
      terms * 8 * real(tiling.rows() + tiling.columns()) / kBytesPerCycle / gpu.hertz,
      8 * (real(gemm.batch) * real((gemm.m + gemm.n) * gemm.k) + outputs) /
          gpu.memory_bytes_per_second,
      std::ceil(busiest / together) * kLatency *
          (1 + steps / real(std::max<int64_t>(tiling.stages - 1, 1)) / 2)};
  const double adding =
      kLaunch + real(tiling.slices) * (kLatency / 32 + 24 * outputs / gpu.memory_bytes_per_second);
  return kLaunch + (tiling.slices > 1 ? adding : 0) + std::ranges::max(limits) +
         kExposed * std::accumulate(limits.begin(), limits.end(), 0.0);
}

std::vector<Tiling> shapes_of(const Gemm& gemm) {
  const int64_t tall = even_part(ceil_div(gemm.m, 8), 4);
  const int64_t wide = even_part(ceil_div(gemm.n, 8), 4);
  std::vector<Tiling> shapes = {{tall, wide, 1, 1}};
  if (tall > 2) shapes.push_back({2, wide, 1, 1});
  if (tall > 1 && wide > 1) shapes.push_back({(tall + 1) / 2, (wide + 1) / 2, 2, 2});
  for (const Tiling& shape : {Tiling{2, wide, 4, 1},
                              {tall, 2, 1, 4},
                              {4, 4, 2, 2},
                              {4, 4, 4, 2},
                              {4, 4, 2, 4},
                              {8, 4, 2, 2},
                              {4, 8, 2, 2},
                              {8, 4, 2, 4}}) {
    const auto is_same = [&](const Tiling& one) {
      return one.rows() == shape.rows() && one.columns() == shape.columns() &&
             one.threads() == shape.threads();
    };
    if (shape.rows() < 2 * round_up(gemm.m, 8) && shape.columns() < 2 * round_up(gemm.n, 8) &&
        std::ranges::none_of(shapes, is_same))
      shapes.push_back(shape);
  }
  return shapes;
}

/// Beyond two, as many as cost the SM no block.
int64_t stages_for(Tiling tiling, const Gemm& gemm, const gpu::Architecture& gpu) {
  const int64_t most = std::min({tiling.slice_depth(gemm) / tiling.depth,
                                 std::max<int64_t>(48 / tiling.depth, 2), int64_t{4}});
  tiling.stages = std::clamp<int64_t>(most, 1, 2);
  const int64_t blocks = tiling.resident(gemm, gpu);
  tiling.stages = std::max<int64_t>(most, 1);
  while (tiling.resident(gemm, gpu) < blocks) --tiling.stages;
  return tiling.stages;
}

std::vector<Tiling> tilings_of(const Gemm& gemm, const gpu::Architecture& gpu, bool may_slice) {
  std::vector<Tiling> all;
  for (Tiling tiling : shapes_of(gemm)) {
    const int64_t to_fill =
        std::min({4 * gpu.multiprocessors / tiling.blocks(gemm) * tiling.teams(), gemm.k / 128,
                  int64_t{512}});
    for (const int64_t slices :
         std::set<int64_t>{1, may_slice ? std::max<int64_t>(to_fill / 4, 1) : 1,
                           may_slice ? std::max<int64_t>(to_fill, 1) : 1}) {
      for (const int64_t depth : {8, 16, 32}) {
        if (depth > 8 && round_up(gemm.k, depth) > gemm.k + gemm.k / 8) continue;
        tiling.depth = depth;
        tiling.slices = slices;
        tiling.stages = stages_for(tiling, gemm, gpu);
        if (tiling.resident(gemm, gpu) > 0) all.push_back(tiling);
      }
    }
  }
  return all;
}

/// `access` is how many elements one load or store may take.
void declare_view(gpu::RecipeStep& step, const std::string& name, int index, DType dtype,
                  const std::vector<int64_t>& strides, int64_t access = 1,
                  bool is_along_terms = false) {
  step.prelude.open_struct(name)
      .fixed_int("kIndex", index)
      .fixed_int("kType", gpu::format_of(dtype))
      .fixed_int("kAccess", access)
      .fixed_bool("kIsAlongTerms", is_along_terms);
  for (std::size_t axis = 0;
       const char* stride : {"kMatrixStride", "kRowStride", "kColumnStride"}) {
    const std::string number = fmt::format("{}Of{}", stride, name);
    step.numbers[number] = strides[axis++];
    step.prelude.fixed("auto", stride, number);
  }
  step.prelude.close_struct();
}

/// `alike` is the product at each value of m that the code must suit, its own first.
gpu::RecipeStep step_with_operands(std::span<const Geometry> alike, int64_t alignment) {
  const Geometry& g = alike.front();
  const Gemm& gemm = g.gemm;
  // The registers that 64-bit indices take are few beside those of the sums.
  gpu::RecipeStep step{
      .template_name = "doubles/product", .prelude = {true, {}}, .numbers = {{"kM", gemm.m}}};
  step.prelude.code("#include \"templates/cuda/epilogue/primitives_f64.cuh\"\n")
      .fixed_int("kType", gpu::format_of(DType::f32))
      .fixed_int("kSumType", gpu::format_of(DType::f32))
      .fixed_int("kN", gemm.n)
      .fixed_int("kK", gemm.k)
      .fixed_int("kBatch", gemm.batch)
      .fixed("double", "kAlpha", fmt::format("{:a}", gemm.alpha))
      .fixed("double", "kBeta", fmt::format("{:a}", gemm.beta))
      .fixed_bool("kBias", gemm.bias)
      .fixed_bool("kResidual", gemm.residual)
      .macro("HAS_FUNCTIONS", gpu::FormulaCost::of(g.formula.get(), DType::f64).operations > 8 ||
                                      gemm.act != Activation::none
                                  ? 1
                                  : 0);
  const auto access_of = [&](Matrices Geometry::* member) {
    const auto has_pairs = [&](const Geometry& one) {
      const Matrices& own = one.*member;
      return (own.dense_leading | own.leading | own.batch_stride) % 2 == 0;
    };
    return alignment >= 16 && std::ranges::all_of(alike, has_pairs) ? 2 : 1;
  };
  declare_view(step, "A", kViewOfX, DType::f64, strides_of(g.a.axes()), access_of(&Geometry::a),
               !gemm.ta);
  declare_view(step, "B", kViewOfB, DType::f64, strides_of(g.b.transposed().axes()),
               access_of(&Geometry::b), gemm.tb);
  declare_view(step, "C", kViewOfY, DType::f64, strides_of(g.c.axes()), access_of(&Geometry::c));
  declare_view(step, "Residual", kResidualView, DType::f64, strides_of(g.c.axes()));
  declare_view(step, "Bias", kBiasView, DType::f64, {0, 0, 1});
  declare_view(step, "Partial", kPartialView, DType::f64, {gemm.m * gemm.n, gemm.n, 1});
  step.views = {{{Call::kInputs}, {Call::kOutputs}, {Call::kInputs + kSecondFactor}}};
  step.views[kBiasView] = {Call::kBias};
  step.views[kResidualView] = {Call::kResidual};
  std::vector<std::string> names;
  for (int i = 0; g.formula && i < std::ssize(g.formula->operands); ++i) {
    const Broadcast& operand = g.formula->operands[i];
    declare_view(step, names.emplace_back(fmt::format("Operand{}", i)), kFirstOperandView + i,
                 operand.dtype, operand.by_axis);
    step.views[kFirstOperandView + i] = {Call::kFormulaOperands + i};
  }
  step.prelude.code(
      fmt::format("using FormulaOperands = OperandList<{}>;\n", fmt::join(names, ", ")));
  gpu::define_formula(step.prelude, g.formula.get(), DType::f64);
  gpu::define_activation(step.prelude, gemm.act, DType::f64);
  return step;
}

std::optional<gpu::Recipe> recipe_of(const Tiling& tiling, std::span<const Geometry> alike,
                                     const Machine& machine) {
  const Gemm& gemm = alike.front().gemm;
  const gpu::Architecture gpu(machine);
  if (tiling.blocks(gemm) > kMaxExtent) return std::nullopt;
  gpu::RecipeStep step = step_with_operands(alike, alignment_of(gemm, machine));
  step.prelude.fixed_int("kRowBlocks", tiling.row_blocks)
      .fixed_int("kColumnBlocks", tiling.column_blocks)
      .fixed_int("kWarpsM", tiling.warps_m)
      .fixed_int("kWarpsN", tiling.warps_n)
      .fixed_int("kTeams", tiling.teams())
      .fixed_int("kStepDepth", tiling.depth)
      .fixed_int("kStages", tiling.stages)
      .fixed_int("kSlices", tiling.slices)
      .fixed_int("kSliceDepth", tiling.slice_depth(gemm))
      .fixed_int("kLongestChain", kLongestChain)
      .fixed_bool("kHoldsTotals", tiling.holds_totals())
      .fixed_int("kBlocksPerSm", tiling.resident(gemm, gpu));
  step.shape = {tiling.blocks(gemm), tiling.threads(), tiling.shared_bytes(gemm)};
  gpu::Recipe recipe{
      .algorithm = "doubles",
      .parameters = fmt::format("tile={}x{}x{} warps={}x{}", tiling.rows(), tiling.columns(),
                                tiling.depth, tiling.warps_m, tiling.warps_n),
      .seconds = seconds_of(tiling, gemm, gpu)};
  if (tiling.slices > 1) {
    constexpr int64_t kThreads = 64;
    const int64_t outputs = gemm.batch * gemm.m * gemm.n;
    recipe.parameters += fmt::format(" slices={}", tiling.slices);
    step.views[kPartialView] = recipe.add_workspace(8 * outputs * tiling.slices);
    recipe.steps.push_back(step);
    step.template_name = "doubles/add_slices";
    step.shape = {ceil_div(outputs, kThreads), kThreads, 0};
  }
  recipe.steps.push_back(std::move(step));
  return recipe;
}

void check_supported(const Gemm& gemm) {
  require<UnsupportedProblem>(!gemm.out_dtype, "out_dtype", "on CUDA f64 gives only f64");
  require<UnsupportedProblem>(gemm.prepack == Prepack::none, "prepack", "CUDA reads f64 in place");
  require<UnsupportedProblem>(std::max(gemm.n, gemm.k) <= 1 << 30, gemm.n > gemm.k ? "n" : "k",
                              "the most for f64 on CUDA is 2^30");
}

}  // namespace

Plans plan_doubles(const Geometry& geometry, const Machine& machine) {
  check_supported(geometry.gemm);
  Plans plans;
  for (const Tiling& tiling : tilings_of(geometry.gemm, gpu::Architecture(machine), true)) {
    if (auto recipe = recipe_of(tiling, {&geometry, 1}, machine))
      plans.push_back(gpu::plan_of(std::move(*recipe), machine));
  }
  return plans;
}

std::unique_ptr<Plan> plan_varying_doubles(const RunTimeExtent& extent, const Resize<Gemm>& resize,
                                           const Machine& machine) {
  const gpu::Architecture gpu(machine);
  const auto geometry_at = [resize](int64_t m) {
    return std::make_from_tuple<Geometry>(resize(m));
  };
  const int64_t promised = extent.probes.back().extent;
  std::vector<Geometry> samples = {geometry_at(1)};
  std::ranges::transform(gpu::sampled_extents(promised), std::back_inserter(samples), geometry_at);
  check_supported(samples.front().gemm);
  const auto best_for = [&](int64_t usual) -> gpu::RecipeAt {
    const Gemm gemm = resize(usual).first;
    const Tiling best = std::ranges::min(tilings_of(gemm, gpu, false), {}, [&](const Tiling& one) {
      return seconds_of(one, gemm, gpu);
    });
    return [=](int64_t m) {
      std::vector<Geometry> alike = samples;
      alike.insert(alike.begin(), geometry_at(m));
      return recipe_of(best, alike, machine);
    };
  };
  return gpu::plan_near_and_far(extent, best_for, machine);
}

}  // namespace shapejit::gemm
