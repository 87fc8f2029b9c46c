#include "src/operations/copies.hpp"

#include <algorithm>

#include "src/core/restated_plan.hpp"
#include "src/operations/room.hpp"

namespace shapejit {
namespace {

struct ChosenCopy {
  std::size_t slot;
  int64_t bytes;
  bool is_cuda;
  int device;
  std::shared_ptr<const Plan> plan;
};

class WithCopy final : public Executable {
 public:
  WithCopy(std::unique_ptr<Executable> copy, std::unique_ptr<Executable> kernel,
           const ChosenCopy& how)
      : copy_(std::move(copy)),
        kernel_(std::move(kernel)),
        slot_(how.slot),
        needs_{kernel_->footprint(), how.bytes, how.is_cuda, how.device} {
    needs_.inner.function = nullptr;
    add_needs(needs_.inner, copy_->footprint());
  }

  Footprint footprint() const override { return needs_.whole(); }
  void pack(std::size_t input, const std::byte* source, std::byte* packed,
            void* stream) const override {
    kernel_->pack(input, source, packed, stream);
  }

  void run(const Call& call) const override {
    const Room between(call, needs_);
    Call own = between.call;
    own.pointers[slot_] = between.data;
    Call copying = between.call;
    if (slot_ == Call::kOutputs) {
      copying.pointers[Call::kInputs] = between.data;
      kernel_->run(own);
      copy_->run(copying);
    } else {
      copying.pointers[Call::kInputs] = call.pointers[slot_];
      copying.pointers[Call::kOutputs] = between.data;
      copy_->run(copying);
      kernel_->run(own);
    }
  }

 private:
  std::unique_ptr<Executable> copy_, kernel_;
  std::size_t slot_;
  Room::Needs needs_;
};

/// If the copy needs a compiler, its code is the last of the objects.
class PlanWithCopy final : public RestatedPlan {
 public:
  PlanWithCopy(std::unique_ptr<Plan> plan, const char* word, ChosenCopy copy)
      : RestatedPlan(std::move(plan), word), copy_(std::move(copy)) {}

  double estimated_seconds() const override {
    return RestatedPlan::estimated_seconds() + copy_.plan->estimated_seconds();
  }
  bool needs_compiler() const override {
    return RestatedPlan::needs_compiler() || copy_.plan->needs_compiler();
  }
  Code compile(const std::string& symbol, Listings* listings) const override {
    Code code = RestatedPlan::compile(symbol, listings);
    if (!copy_.plan->needs_compiler()) return code;
    const Code of_copy = copy_.plan->compile(symbol + kSuffix, nullptr);
    code.compiler = of_copy.compiler;
    code.objects.push_back(of_copy.object(0));
    return code;
  }
  std::unique_ptr<Executable> load(const Code& code, Listings* listings) const override {
    Code of_kernel = code;
    Code of_copy{code.compiler, {}, code.symbol + kSuffix};
    if (copy_.plan->needs_compiler()) {
      of_copy.objects = {code.object(code.objects.size() - 1)};
      of_kernel.objects.pop_back();
    }
    return std::make_unique<WithCopy>(copy_.plan->load(of_copy, nullptr),
                                      RestatedPlan::load(of_kernel, listings), copy_);
  }

 private:
  static constexpr const char* kSuffix = "_copy";

  ChosenCopy copy_;
};

}  // namespace

Plans with_copy(Plans plans, Copy copy, const Machine& machine) {
  const ChosenCopy chosen{
      copy.slot, copy.bytes, machine.is_cuda(), machine.device,
      std::move(*std::ranges::min_element(copy.candidates, {}, &Plan::estimated_seconds))};
  for (auto& plan : plans)
    plan = std::make_unique<PlanWithCopy>(std::move(plan), copy.word, chosen);
  return plans;
}

}  // namespace shapejit
