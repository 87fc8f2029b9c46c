#include "src/targets/gpu/nest/stage.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/targets/gpu/formula.hpp"

namespace shapejit::gpu {
namespace {

constexpr int64_t kWidestAccess = 16;

/// With room for the threads past the end.
bool reaches_far(const Nest& nest) {
  constexpr double kSlack = 1 << 20;
  double most = real(std::max(turns_of(nest.loops), nest.divisor));
  for (int view = 0; view < nest.views(); ++view) {
    double reach = view == kViewOfX ? real(nest.table_rows) * std::abs(real(nest.table_stride)) : 0;
    for (const Loop& loop : nest.loops) {
      const int64_t extent =
          std::max(loop.extent, loop.is_sampled() ? nest.sampled_along(loop).inputs : 0);
      reach += real(extent) * std::abs(real(loop.strides[view]));
    }
    most = std::max(most, reach);
  }
  for (const auto& axis : nest.sampled)
    most = std::max(most, 2 * real(axis.inputs + axis.kernel * axis.dilation + axis.stride));
  return most + kSlack > real(kMaxExtent);
}

/// A function of a loop's index, which gives one of the step's numbers.
template <class NumberOf>
std::string by_loop(RecipeStep& step, const Nest& nest, std::string_view function,
                    const std::string& stem, const NumberOf& number_of) {
  std::vector<std::string> names;
  for (const Loop& loop : nest.loops)
    step.numbers[names.emplace_back(fmt::format("{}{}", stem, names.size()))] = number_of(loop);
  return fmt::format(
      "static DEVICE Index {}(int loop) {{ const Index all[] = {{{}}}; return all[loop]; }}\n",
      function, fmt::join(names, ", "));
}

}  // namespace

NestStage::NestStage(const NestProblem& own, std::span<const NestProblem> others,
                     const Architecture& its_gpu)
    : alike{own.nest},
      formula(own.formula),
      formula_type(own.nest.types[kViewOfX]),
      alignment(own.alignment),
      views{{{Call::kInputs}, {Call::kOutputs}, {Call::kInputs + 1}}},
      gpu(its_gpu) {
  for (const NestProblem& other : others) alike.push_back(other.nest);
  for (std::size_t i = 0; i < layout::kMostFormulaOperands; ++i)
    views[kFirstOperandView + i] = {Call::kFormulaOperands + i};
}

void NestStage::drop_formula() {
  formula = nullptr;
  change_each([](Nest& nest) {
    nest.types.resize(kFirstOperandView);
    for (Loop& loop : nest.loops)
      std::fill(loop.strides.begin() + kSideView, loop.strides.end(), 0);
  });
}

int64_t NestStage::access(int view, std::size_t loop, int64_t width) const {
  const auto has_stride = [&](int64_t stride) {
    return std::ranges::all_of(
        alike, [&](const Nest& nest) { return nest.loops[loop].strides[view] == stride; });
  };
  if (!has_stride(1)) return has_stride(0) ? 0 : 1;
  const int64_t size = size_of(own().types[view]);
  int64_t aligned = views[view].slot == Address::kWorkspace ? kWidestAccess : alignment;
  // As a call checks it.
  if (view >= kFirstOperandView)
    aligned /= std::max<int64_t>(size_of(own().types[kViewOfY]) / size, 1);
  int64_t elements = std::clamp<int64_t>(std::min(aligned, kWidestAccess) / size, 1, width);
  for (const Nest& nest : alike) {
    if (view == kViewOfX) elements = std::gcd(elements, nest.table_stride);
    for (std::size_t other = 0; other < nest.loops.size(); ++other) {
      if (other != loop) elements = std::gcd(elements, nest.loops[other].strides[view]);
    }
  }
  return elements;
}

int64_t NestStage::widest() const {
  constexpr int64_t kMost = 8;
  const int size = std::min(size_of(own().types[kViewOfX]), size_of(own().types[kViewOfY]));
  return std::min(kWidestAccess / size, kMost);
}

bool NestStage::is_multiple(std::size_t loop, int64_t width) const {
  return std::ranges::all_of(
      alike, [&](const Nest& nest) { return nest.loops[loop].extent % width == 0; });
}

bool NestStage::needs_wide_index() const {
  return std::ranges::any_of(alike, reaches_far);
}

double NestStage::formula_operations() const {
  return real(FormulaCost::of(formula.get(), formula_type).operations);
}

RecipeStep NestStage::step(std::string_view template_name, std::size_t vector_loop,
                           int64_t width) const {
  const Nest& nest = own();
  RecipeStep step{
      .template_name = template_name, .prelude = {needs_wide_index(), {}}, .views = views};
  declare_views(step, vector_loop, width);
  step.prelude
      .fixed("auto", "kKind", fmt::format("layout::NestKind({})", static_cast<int>(nest.kind)))
      .fixed_int("kType", format_of(nest.types[kViewOfX]))
      .fixed_int("kSumType", format_of(DType::f32))
      .variable_float("kEps", nest.eps);
  return step;
}

void NestStage::declare_views(RecipeStep& step, std::size_t vector_loop, int64_t width) const {
  const Nest& nest = own();
  cuda::Prelude& text = step.prelude;
  text.code("#include \"templates/cuda/epilogue/primitives.cuh\"\n")
      .fixed_int("kLoops", std::ssize(nest.loops))
      .fixed_int("kVectorLoop", static_cast<int64_t>(vector_loop))
      .fixed_int("kWidth", width)
      .fixed_bool("kHasTail", !is_multiple(vector_loop, width))
      .code(by_loop(step, nest, "extent", "kExtent", [](const Loop& loop) { return loop.extent; }));
  std::vector<std::string> names = {"X", "Y", "Side"};
  for (int view = 0; view < nest.views(); ++view) {
    if (view >= kFirstOperandView)
      names.push_back(fmt::format("Operand{}", view - kFirstOperandView));
    text.open_struct(names[view])
        .fixed_int("kIndex", view)
        .fixed_int("kType", format_of(nest.types[view]))
        .fixed_int("kAccess", access(view, vector_loop, width))
        .code(by_loop(step, nest, "stride", fmt::format("kStrideOf{}_", names[view]),
                      [&](const Loop& loop) { return loop.strides[view]; }))
        .close_struct();
  }
  text.code(fmt::format("using FormulaOperands = OperandList<{}>;\n",
                        fmt::join(std::span(names).subspan(kFirstOperandView), ", ")));
  define_formula(text, formula.get(), formula_type);
}

/// Its constants are estimates from times on an H200.
double seconds_of(const NestDemand& demand, const Architecture& gpu) {
  constexpr double kLaunch = 0.5e-6;
  constexpr double kClusterBarrier = 0.4e-6;
  constexpr double kMemoryLatency = 0.7e-6;
  constexpr double kCyclesOfADependentInstruction = 3;
  constexpr double kInstructionsPerCycle = 100;
  constexpr double kBlocksPerSecond = 0.8e9;
  constexpr double kExposed = 0.1;
  const int64_t resident = std::max<int64_t>(
      gpu.resident_blocks(demand.threads, std::min<int64_t>(demand.registers, 255), 0), 1);
  const double waves = std::max(real(demand.blocks) / real(resident * gpu.multiprocessors), 1.0);
  const double of_busiest = real(ceil_div(demand.blocks, gpu.multiprocessors) * demand.threads);
  const std::array limits = {
      demand.bytes / gpu.memory_bytes_per_second,
      of_busiest * demand.instructions / kInstructionsPerCycle / gpu.hertz,
      waves * (kMemoryLatency + kClusterBarrier * demand.cluster_barriers +
               demand.instructions * kCyclesOfADependentInstruction / gpu.hertz),
      real(demand.blocks) / kBlocksPerSecond};
  return kLaunch + std::ranges::max(limits) +
         kExposed * std::accumulate(limits.begin(), limits.end(), 0.0);
}

NestChoice best_of(const std::vector<NestChoice>& choices, const NestStage& stage) {
  std::vector<double> seconds;
  for (const NestChoice& choice : choices) {
    Recipe recipe;
    choice(stage, recipe);
    seconds.push_back(recipe.seconds);
  }
  return choices.at(std::ranges::min_element(seconds) - seconds.begin());
}

}  // namespace shapejit::gpu
