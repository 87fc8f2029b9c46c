#include "src/targets/gpu/varying_plan.hpp"

#include <algorithm>

#include "src/targets/gpu/variants.hpp"

namespace shapejit::gpu {
namespace {

struct Variants {
  VaryingProduct product;
  std::vector<Variant> all;
};

struct LoadedVariants final : Executable {
  Footprint footprint() const override {
    Footprint all = at(typical).executable->footprint();
    for (const auto& kernel : kernels) all.code_bytes += kernel->footprint().code_bytes;
    return all;
  }
  void run(const Call& call) const override { at(typical).executable->run(call); }
  void pack(std::size_t input, const std::byte* source, std::byte* packed,
            void* stream) const override {
    kernels.front()->pack(input, source, packed, stream);
  }

  Sized at(int64_t extent) const override {
    const SharedProduct product = variants->product.at(extent);
    Sized sized;
    const Executable* kernel = nullptr;
    for (std::size_t i = 0; i < kernels.size(); ++i) {
      auto plan = variants->all[i].plan_for(product);
      if (!plan || (sized.plan && sized.plan->estimated_seconds() <= plan->estimated_seconds()))
        continue;
      sized.plan = std::move(plan);
      kernel = kernels[i].get();
    }
    if (kernel != nullptr) sized.executable = sized.plan->load_sharing(*kernel);
    return sized;
  }

  std::shared_ptr<const Variants> variants;
  std::vector<std::unique_ptr<Executable>> kernels;
  int64_t typical = 0;
};

class VaryingPlan final : public Plan {
 public:
  VaryingPlan(Variants variants, int64_t typical)
      : variants_(std::make_shared<const Variants>(std::move(variants))),
        typical_(typical),
        at_typical_(variants_->all.front().plan_for(variants_->product.at(typical))) {
    for (const Variant& variant : variants_->all)
      at_home_.push_back(variant.plan_for(variants_->product.at(variant.home)));
  }

  std::string algorithm() const override { return at_typical_->algorithm(); }
  std::string parameters() const override {
    std::string text = at_typical_->parameters() + " varying";
    for (std::size_t i = 1; i < at_home_.size(); ++i) text += " | " + at_home_[i]->name();
    return text;
  }
  double estimated_seconds() const override { return at_typical_->estimated_seconds(); }
  std::string reason() const override { return "at the typical extent, " + at_typical_->reason(); }
  bool needs_compiler() const override { return true; }

  /// The listings are the first variant's.
  Code compile(const std::string& symbol, Listings* listings) const override {
    Code all{.compiler = {}, .objects = {}, .symbol = symbol};
    for (std::size_t i = 0; i < at_home_.size(); ++i) {
      Code own = at_home_[i]->compile(symbol_of(symbol, i), i == 0 ? listings : nullptr);
      all.compiler = own.compiler;
      std::ranges::move(own.objects, std::back_inserter(all.objects));
    }
    return all;
  }

  std::unique_ptr<Executable> load(const Code& code, Listings* listings) const override {
    auto loaded = std::make_unique<LoadedVariants>();
    loaded->variants = variants_;
    loaded->typical = typical_;
    std::size_t next = 0;
    for (std::size_t i = 0; i < at_home_.size(); ++i) {
      Code own{code.compiler, {}, symbol_of(code.symbol, i)};
      const std::size_t launches = variants_->all[i].copied.size() + 1;
      while (own.objects.size() < launches) own.objects.push_back(code.object(next++));
      loaded->kernels.push_back(at_home_[i]->load(own, listings));
    }
    return loaded;
  }

 private:
  static std::string symbol_of(const std::string& symbol, std::size_t variant) {
    return fmt::format("{}_{}", symbol, variant);
  }

  std::shared_ptr<const Variants> variants_;
  int64_t typical_;
  std::unique_ptr<Plan> at_typical_;
  Plans at_home_;
};

}  // namespace

std::unique_ptr<Plan> varying_plan(const RunTimeExtent& extent, VaryingProduct::Exact exact,
                                   AddPlans add_plans) {
  Variants variants{{extent, std::move(exact)}, {}};
  variants.all = choose_variants(extent, variants.product, add_plans);
  if (variants.all.empty()) return nullptr;
  return std::make_unique<VaryingPlan>(std::move(variants), extent.typical);
}

}  // namespace shapejit::gpu
