#include "src/core/plan_per_extent.hpp"

#include <algorithm>

namespace shapejit {
namespace {

using PlanAt = std::function<std::unique_ptr<Plan>(int64_t)>;

constexpr int64_t kModestBytes = 64 << 20;

struct LoadedPerExtent final : Executable {
  LoadedPerExtent(PlanAt its_plan_at, std::unique_ptr<Executable> at_typical)
      : plan_at(std::move(its_plan_at)),
        typical(std::move(at_typical)),
        needs(typical->footprint()) {
    needs.function = nullptr;
  }

  Footprint footprint() const override { return needs; }
  void run(const Call& call) const override { typical->run(call); }
  void pack(std::size_t input, const std::byte* source, std::byte* packed,
            void* stream) const override {
    typical->pack(input, source, packed, stream);
  }
  Sized at(int64_t extent) const override {
    Sized sized{plan_at(extent), nullptr};
    if (const auto& plan = sized.plan)
      sized.executable =
          plan->needs_compiler() ? plan->load_sharing(*typical) : plan->load({}, nullptr);
    return sized;
  }

  PlanAt plan_at;
  std::unique_ptr<Executable> typical;
  Footprint needs;
};

class PerExtentPlan final : public Plan {
 public:
  PerExtentPlan(RunTimeExtent extent, PlanAt plan_at)
      : extent_(std::move(extent)),
        plan_at_(std::move(plan_at)),
        typical_(plan_at_(extent_.typical)) {}

  std::string algorithm() const override { return typical_->algorithm(); }
  std::string parameters() const override { return typical_->parameters() + " varying"; }
  bool is_generic() const override { return typical_->is_generic(); }
  double estimated_seconds() const override { return typical_->estimated_seconds(); }
  std::string reason() const override { return "at the typical extent, " + typical_->reason(); }
  bool needs_compiler() const override { return typical_->needs_compiler(); }
  Code compile(const std::string& symbol, Listings* listings) const override {
    return typical_->compile(symbol, listings);
  }

  /// Its workspace suits the probes, but not those that need far more than the typical extent: a
  /// copy of x at the last probe can take gigabytes.
  std::unique_ptr<Executable> load(const Code& code, Listings* listings) const override {
    auto loaded = std::make_unique<LoadedPerExtent>(plan_at_, typical_->load(code, listings));
    Footprint& needs = loaded->needs;
    const int64_t most_bytes =
        std::max(kModestBytes, 4 * (needs.scratch_bytes + needs.common_bytes));
    for (const auto& probe : extent_.probes) {
      const Footprint there = loaded->at(probe.extent).executable->footprint();
      needs.useful_threads = std::max(needs.useful_threads, there.useful_threads);
      if (there.scratch_bytes + there.common_bytes > most_bytes) continue;
      needs.scratch_bytes = std::max(needs.scratch_bytes, there.scratch_bytes);
      needs.common_bytes = std::max(needs.common_bytes, there.common_bytes);
    }
    return loaded;
  }

  std::unique_ptr<Executable> load_sharing(const Executable& loaded) const override {
    return std::make_unique<LoadedPerExtent>(plan_at_, typical_->load_sharing(loaded));
  }

 private:
  RunTimeExtent extent_;
  PlanAt plan_at_;
  std::unique_ptr<Plan> typical_;
};

}  // namespace

std::unique_ptr<Plan> plan_per_extent(const RunTimeExtent& extent, PlanAt plan_at) {
  return std::make_unique<PerExtentPlan>(extent, std::move(plan_at));
}

}  // namespace shapejit
