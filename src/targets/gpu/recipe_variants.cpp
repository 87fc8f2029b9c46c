#include "src/targets/gpu/recipe_variants.hpp"

#include <algorithm>

#include "jit/nvrtc/compiler.hpp"
#include "src/targets/gpu/recipe_plan.hpp"

namespace shapejit::gpu {
namespace {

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
  std::vector<std::unique_ptr<Executable>> code;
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
      own->code.push_back(plan->load_from(code, objects));
      own->needs.code_bytes += own->code.back()->footprint().code_bytes;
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
