#pragma once

#include "src/core/plan.hpp"

namespace shapejit {

/// A plan for another statement of the same problem. A word after its parameters tells it from the
/// plans of the problem as it was given.
class RestatedPlan : public Plan {
 public:
  RestatedPlan(std::unique_ptr<Plan> plan, const char* word)
      : plan_(std::move(plan)), word_(word) {}

  std::string algorithm() const override { return plan_->algorithm(); }
  std::string parameters() const override { return plan_->parameters() + ' ' + word_; }
  double estimated_seconds() const override { return plan_->estimated_seconds(); }
  std::string reason() const override { return plan_->reason(); }
  std::string packed_format() const override { return plan_->packed_format(); }
  bool needs_compiler() const override { return plan_->needs_compiler(); }
  Code compile(const std::string& symbol, Listings* listings) const override {
    return plan_->compile(symbol, listings);
  }
  std::unique_ptr<Executable> load(const Code& code, Listings* listings) const override {
    return plan_->load(code, listings);
  }

 private:
  std::unique_ptr<Plan> plan_;
  const char* word_;
};

/// One whose kernel has the operands in other places of a call, to which `rebind` moves them.
class ReboundPlan final : public RestatedPlan {
 public:
  using Rebind = void (*)(Call& call);

  ReboundPlan(std::unique_ptr<Plan> plan, const char* word, Rebind rebind)
      : RestatedPlan(std::move(plan), word), rebind_(rebind) {}

  std::unique_ptr<Executable> load(const Code& code, Listings* listings) const override {
    return std::make_unique<Loaded>(RestatedPlan::load(code, listings), rebind_);
  }

 private:
  class Loaded final : public Executable {
   public:
    Loaded(std::unique_ptr<Executable> kernel, Rebind rebind)
        : kernel_(std::move(kernel)), rebind_(rebind) {}

    Footprint footprint() const override {
      Footprint footprint = kernel_->footprint();
      footprint.function = nullptr;  // It would compute the other statement.
      return footprint;
    }
    void pack(std::size_t input, const std::byte* source, std::byte* packed,
              void* stream) const override {
      kernel_->pack(input, source, packed, stream);
    }
    void run(const Call& call) const override {
      Call own = call;
      rebind_(own);
      kernel_->run(own);
    }

   private:
    std::unique_ptr<Executable> kernel_;
    Rebind rebind_;
  };

  Rebind rebind_;
};

/// For a product that takes the second input first.
inline std::unique_ptr<Plan> with_factors_swapped(std::unique_ptr<Plan> product, const char* word) {
  return std::make_unique<ReboundPlan>(std::move(product), word, [](Call& call) {
    std::swap(call.pointers[Call::kInputs + kFirstFactor],
              call.pointers[Call::kInputs + kSecondFactor]);
  });
}

}  // namespace shapejit
