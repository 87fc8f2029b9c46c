#include "src/targets/gpu/recipe.hpp"

#include <algorithm>
#include <ranges>

#include "jit/nvrtc/compiler.hpp"
#include "jit/nvrtc/device.hpp"
#include "src/targets/gpu/call_workspace.hpp"

namespace shapejit::gpu {
namespace {

using GivenNames = std::vector<std::vector<std::string>>;

struct LoadedRecipe final : Executable {
  struct Step {
    cuda::Function function;
    std::vector<int64_t> given_words;
    Addresses views;
    std::vector<MappedView> maps;
  };

  Footprint footprint() const override {
    return {.code_bytes = code_bytes,
            .scratch_bytes = CallWorkspace::padded(workspace_bytes),
            .packed = {{{}, weights}}};
  }

  void pack(std::size_t /*input*/, const std::byte* source, std::byte* packed,
            void* stream) const override {
    const std::array<cuda::Function::Argument, 2> arguments = {{{&source}, {&packed}}};
    queue_packing(packer.value(), arguments, packed, stream);
  }

  void run(const Call& call) const override {
    const CallWorkspace workspace(call, workspace_bytes, device);
    for (const Step& step : steps) {
      layout::NestArguments operands{};
      std::ranges::transform(step.views, operands.views, [&](const Address& view) {
        return view.slot == Address::kWorkspace ? workspace.at(view.offset)
                                                : call.pointers[view.slot];
      });
      std::array<cuda::Function::Argument, cuda::Function::kMostArguments> arguments{{{&operands}}};
      std::size_t count = 1;
      if (!step.given_words.empty()) arguments[count++] = {step.given_words.data()};
      for (const auto& [view, map] : step.maps) arguments[count++] = {operands.views[view], &map};
      step.function.launch(std::span(arguments).first(count), call.stream);
    }
  }

  std::vector<Step> steps;              ///< Empty if this machine has no such GPU.
  std::vector<cuda::Prelude> preludes;  ///< If any may be shared.
  Packing weights;
  std::optional<cuda::Function> packer;
  int64_t workspace_bytes = 0;
  std::size_t code_bytes = 0;
  int device = -1;
};

class RecipePlan final : public Plan {
 public:
  RecipePlan(Recipe recipe, const Machine& machine, GivenNames given = {}, bool is_generic = false)
      : recipe_(std::move(recipe)),
        gpu_(machine),
        device_(machine.device),
        given_(std::move(given)),
        is_generic_(is_generic) {}

  std::string algorithm() const override { return recipe_.algorithm; }
  std::string parameters() const override { return recipe_.parameters; }
  double estimated_seconds() const override {
    return recipe_.estimate ? recipe_.estimate() : recipe_.seconds;
  }
  std::string reason() const override {
    const cuda::LaunchShape& first = recipe_.steps.front().shape;
    return fmt::format("{} blocks of {} threads; launches: {}", first.blocks, first.threads,
                       steps());
  }
  bool needs_compiler() const override { return true; }
  bool is_generic() const override { return is_generic_; }
  std::string generic_source() const override {
    std::string all;
    for (std::size_t i = 0; i < steps(); ++i)
      all += prelude_of(i).including(recipe_.steps[i].template_name, {});
    return all;
  }
  std::size_t steps() const { return recipe_.steps.size(); }

  /// The listings are the first launch's.
  Code compile(const std::string& symbol, Listings* listings) const override {
    Code code{cuda::compiler_version(), {}, symbol};
    for (std::size_t i = 0; i < steps(); ++i) {
      const RecipeStep& step = recipe_.steps[i];
      const bool leaves_room = given_.empty() && step.shape.blocks <= gpu_.multiprocessors;
      code.objects.push_back(compile_template(step.template_name, symbol, prelude_of(i),
                                              leaves_room, gpu_, i == 0 ? listings : nullptr));
    }
    return code;
  }

  std::unique_ptr<Executable> load(const Code& code, Listings* /*listings*/) const override {
    return load_from(code, 0);
  }

  std::unique_ptr<LoadedRecipe> load_from(const Code& code, std::size_t first_object) const {
    auto own = with_functions([&](std::size_t i, const cuda::LaunchShape& shape) {
      return load_template(code, first_object + i, shape, gpu_, device_);
    });
    for (std::size_t i = 0; i < steps(); ++i) {
      own->code_bytes += loaded_bytes(code.object(first_object + i));
      if (!given_.empty()) own->preludes.push_back(prelude_of(i));
    }
    if (recipe_.weights.packed_bytes > 0 && device_ >= 0) {
      constexpr int64_t kThreads = layout::kPackThreads;
      own->packer = own->steps.front().function.sibling(
          "shapejit_pack", {ceil_div(recipe_.weights.packed_bytes / 4, kThreads), kThreads, 0});
    }
    return own;
  }

  std::unique_ptr<Executable> load_sharing(const Executable& loaded) const override {
    const auto& shared = dynamic_cast<const LoadedRecipe&>(loaded);
    if (steps() != shared.preludes.size()) return nullptr;
    for (std::size_t i = 0; i < steps(); ++i) {
      if (!prelude_of(i).has_source_of(shared.preludes[i])) return nullptr;
    }
    return with_functions([&](std::size_t i, const cuda::LaunchShape& shape) {
      return cuda::Function(shared.steps[i].function, shape);
    });
  }

 private:
  cuda::Prelude prelude_of(std::size_t index) const {
    const RecipeStep& step = recipe_.steps[index];
    cuda::Prelude text(step.prelude.has_wide_index(),
                       {.names = given_.empty() ? std::vector<std::string>() : given_[index]});
    for (const auto& [name, value] : step.numbers) text.variable_index(name, value);
    return text.append(step.prelude);
  }

  template <class FunctionOf>
  std::unique_ptr<LoadedRecipe> with_functions(const FunctionOf& function_of) const {
    auto own = std::make_unique<LoadedRecipe>();
    own->workspace_bytes = recipe_.workspace_bytes;
    own->weights = recipe_.weights;
    own->device = device_;
    for (std::size_t i = 0; i < steps() && device_ >= 0; ++i) {
      const RecipeStep& step = recipe_.steps[i];
      cuda::LaunchShape shape = step.shape;
      if (step.persistent_blocks > 0) {
        shape.blocks = std::min(shape.blocks,
                                step.persistent_blocks * cuda::devices()[device_].multiprocessors);
      }
      own->steps.push_back(
          {function_of(i, shape), prelude_of(i).given_words(), step.views, step.maps});
    }
    return own;
  }

  Recipe recipe_;
  Architecture gpu_;
  int device_;
  GivenNames given_;  // For each step; empty for an exact problem.
  bool is_generic_;
};

struct Variant : RecipeVariant {
  explicit Variant(RecipeVariant variant) : RecipeVariant(std::move(variant)) {
    const Recipe least = recipe_at(1).value();
    given.resize(least.steps.size());
    for (const int64_t extent : sampled_extents(most)) {
      const Recipe there = recipe_at(extent).value();
      for (std::size_t i = 0; i < given.size(); ++i) {
        for (const auto& [name, value] : least.steps[i].numbers) {
          if (there.steps.at(i).numbers.at(name) != value) given[i].push_back(name);
        }
      }
    }
  }

  std::unique_ptr<RecipePlan> plan_at(int64_t extent, const Machine& machine) const {
    std::optional<Recipe> recipe = recipe_at(extent);
    if (!recipe || recipe->steps.size() != given.size()) return nullptr;
    return std::make_unique<RecipePlan>(std::move(*recipe), machine, given);
  }

  GivenNames given;
};

struct Variants {
  std::size_t index_for(int64_t extent) const {
    return std::ranges::find_if(all.begin(), all.end() - 1,
                                [&](const Variant& one) { return extent <= one.most; }) -
           all.begin();
  }
  std::unique_ptr<RecipePlan> plan_at(int64_t extent) const {
    return all[index_for(extent)].plan_at(extent, machine);
  }

  std::vector<Variant> all;
  Machine machine;
};

struct LoadedRecipes final : Executable {
  Footprint footprint() const override { return needs; }
  /// Each call goes through at().
  void run(const Call& /*call*/) const override {}
  void pack(std::size_t input, const std::byte* source, std::byte* packed,
            void* stream) const override {
    code.front()->pack(input, source, packed, stream);
  }
  Sized at(int64_t extent) const override {
    Sized sized{variants->plan_at(extent), nullptr};
    if (sized.plan) sized.executable = sized.plan->load_sharing(*code[variants->index_for(extent)]);
    return sized;
  }

  std::shared_ptr<const Variants> variants;
  std::vector<std::unique_ptr<LoadedRecipe>> code;
  Footprint needs;
};

class VariantsPlan final : public Plan {
 public:
  VariantsPlan(std::shared_ptr<const Variants> variants, int64_t typical)
      : variants_(std::move(variants)), typical_(variants_->plan_at(typical)), extent_(typical) {
    for (const Variant& one : variants_->all)
      largest_.push_back(one.plan_at(one.most, variants_->machine));
  }

  std::string algorithm() const override { return largest_.front()->algorithm(); }
  std::string parameters() const override {
    std::string text = largest_.front()->parameters();
    for (const auto& plan : std::span(largest_).subspan(1)) text += " | " + plan->name();
    return text + " varying";
  }
  double estimated_seconds() const override { return typical_->estimated_seconds(); }
  std::string reason() const override { return "at the typical extent, " + typical_->reason(); }
  bool needs_compiler() const override { return true; }

  Code compile(const std::string& symbol, Listings* listings) const override {
    Code all{cuda::compiler_version(), {}, symbol};
    for (const auto& plan : largest_) {
      std::ranges::move(plan->compile(symbol, std::exchange(listings, nullptr)).objects,
                        std::back_inserter(all.objects));
    }
    return all;
  }

  /// A call at a larger extent borrows its workspace.
  std::unique_ptr<Executable> load(const Code& code, Listings* /*listings*/) const override {
    auto own = std::make_unique<LoadedRecipes>();
    own->variants = variants_;
    for (std::size_t objects = 0; const auto& plan : largest_) {
      own->needs.code_bytes += own->code.emplace_back(plan->load_from(code, objects))->code_bytes;
      objects += plan->steps();
    }
    own->needs.packed = own->code.front()->footprint().packed;
    own->needs.scratch_bytes = own->at(extent_).executable->footprint().scratch_bytes;
    return own;
  }

 private:
  std::shared_ptr<const Variants> variants_;
  std::unique_ptr<RecipePlan> typical_;
  int64_t extent_;
  std::vector<std::unique_ptr<RecipePlan>> largest_;
};

}  // namespace

std::unique_ptr<Plan> plan_of(Recipe recipe, const Machine& machine) {
  return std::make_unique<RecipePlan>(std::move(recipe), machine);
}

std::unique_ptr<Plan> generic_plan_of(Recipe recipe, const Machine& machine) {
  GivenNames given;
  for (const RecipeStep& step : recipe.steps)
    std::ranges::copy(step.numbers | std::views::keys, std::back_inserter(given.emplace_back()));
  return std::make_unique<RecipePlan>(std::move(recipe), machine, std::move(given), true);
}

std::unique_ptr<Plan> plan_of(std::vector<RecipeVariant> variants, int64_t typical,
                              const Machine& machine) {
  auto all = std::make_shared<Variants>(Variants{{}, machine});
  for (RecipeVariant& variant : variants) all->all.emplace_back(std::move(variant));
  return std::make_unique<VariantsPlan>(std::move(all), typical);
}

std::unique_ptr<Plan> plan_near_and_far(const RunTimeExtent& extent,
                                        const std::function<RecipeAt(int64_t usual)>& best_for,
                                        const Machine& machine) {
  const int64_t promised = extent.probes.back().extent;
  std::vector<RecipeVariant> variants;
  for (const int64_t usual : {extent.typical, std::max<int64_t>(8 * extent.typical, 256)}) {
    if (usual > promised) break;
    const RecipeAt recipe_at = best_for(usual);
    if (!recipe_at(sampled_extents(promised).back())) return nullptr;
    if (!variants.empty()) variants.back().most = std::max(usual / 4, 2 * extent.typical);
    variants.push_back({promised, recipe_at});
  }
  return plan_of(std::move(variants), extent.typical, machine);
}

}  // namespace shapejit::gpu
