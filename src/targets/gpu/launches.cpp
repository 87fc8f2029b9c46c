#include "src/targets/gpu/launches.hpp"

#include <algorithm>

#include "src/targets/gpu/call_workspace.hpp"

namespace shapejit::gpu {
namespace {

struct LoadedLaunches final : Executable {
  struct Step {
    std::unique_ptr<Executable> kernel;
    Launch::Offset a, b, y;
    bool reads_b;
  };

  Footprint footprint() const override {
    Footprint all{.scratch_bytes = CallWorkspace::padded(workspace_bytes),
                  .packed = product->footprint().packed};
    for (const Step& step : steps) all.code_bytes += step.kernel->footprint().code_bytes;
    return all;
  }

  void pack(std::size_t input, const std::byte* source, std::byte* packed,
            void* stream) const override {
    product->pack(input, source, packed, stream);
  }

  void run(const Call& call) const override {
    if (device < 0) return;
    const CallWorkspace workspace(call, workspace_bytes, device);
    for (const Step& step : steps) {
      Call own = call;
      if (step.reads_b) own.pointers[Call::kInputs + kFirstFactor] = call.w();
      if (step.a) own.pointers[Call::kInputs + kFirstFactor] = workspace.at(*step.a);
      if (step.b) own.pointers[Call::kInputs + kSecondFactor] = workspace.at(*step.b);
      if (step.y) own.pointers[Call::kOutputs] = workspace.at(*step.y);
      step.kernel->run(own);
    }
  }

  std::vector<Step> steps;
  const Executable* product = nullptr;
  int64_t workspace_bytes = 0;
  int device = -1;
};

class LaunchesPlan final : public Plan {
 public:
  LaunchesPlan(std::vector<Launch> launches, std::string words, int64_t workspace_bytes, int device)
      : launches_(std::move(launches)),
        words_(std::move(words)),
        workspace_bytes_(workspace_bytes),
        device_(device) {}

  std::string algorithm() const override { return product().algorithm(); }
  std::string parameters() const override { return product().parameters() + words_; }
  std::string reason() const override {
    return fmt::format("{}; {} launches", product().reason(), launches_.size());
  }
  std::string packed_format() const override { return product().packed_format(); }
  double estimated_seconds() const override {
    double seconds = 0;
    for (const Launch& launch : launches_) seconds += launch.plan->estimated_seconds();
    return seconds;
  }

  bool needs_compiler() const override { return true; }
  /// The listings are the product's.
  Code compile(const std::string& symbol, Listings* listings) const override {
    Code all{.compiler = {}, .objects = {}, .symbol = symbol};
    for (const Launch& launch : launches_) {
      const Code own = launch.plan->compile(symbol + std::string(launch.suffix),
                                            launch.suffix.empty() ? listings : nullptr);
      all.compiler = own.compiler;
      all.objects.push_back(own.object(0));
    }
    return all;
  }

  std::unique_ptr<Executable> load(const Code& code, Listings* listings) const override {
    return loaded_by([&](const Launch& launch, std::size_t index) {
      return launch.plan->load(
          {code.compiler, {code.object(index)}, code.symbol + std::string(launch.suffix)},
          listings);
    });
  }

  std::unique_ptr<Executable> load_sharing(const Executable& loaded) const override {
    return loaded_by([&](const Launch& launch, std::size_t index) {
      return launch.plan->load_sharing(
          *dynamic_cast<const LoadedLaunches&>(loaded).steps[index].kernel);
    });
  }

 private:
  template <class Load>
  std::unique_ptr<Executable> loaded_by(const Load& load_one) const {
    auto loaded = std::make_unique<LoadedLaunches>();
    loaded->workspace_bytes = workspace_bytes_;
    loaded->device = device_;
    for (const Launch& launch : launches_) {
      auto kernel = load_one(launch, loaded->steps.size());
      if (!kernel) return nullptr;
      if (launch.suffix.empty()) loaded->product = kernel.get();
      loaded->steps.push_back({std::move(kernel), launch.a, launch.b, launch.y, launch.reads_b});
    }
    return loaded;
  }

  const Plan& product() const {
    return *std::ranges::find(launches_, std::string_view(), &Launch::suffix)->plan;
  }

  std::vector<Launch> launches_;
  std::string words_;
  int64_t workspace_bytes_;
  int device_;
};

}  // namespace

std::unique_ptr<Plan> plan_of_launches(std::vector<Launch> launches, std::string words,
                                       int64_t workspace_bytes, int device) {
  return std::make_unique<LaunchesPlan>(std::move(launches), std::move(words), workspace_bytes,
                                        device);
}

}  // namespace shapejit::gpu
