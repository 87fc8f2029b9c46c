// Compiles and loads one recipe.
#pragma once

#include "src/targets/gpu/recipe.hpp"

namespace shapejit::gpu {

/// For each step, the numbers that are given at the launch.
using GivenNames = std::vector<std::vector<std::string>>;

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
  std::string reason() const override;
  bool needs_compiler() const override { return true; }
  bool is_generic() const override { return is_generic_; }
  std::string generic_source() const override;
  std::size_t steps() const { return recipe_.steps.size(); }

  /// The listings are the first launch's.
  Code compile(const std::string& symbol, Listings* listings) const override;
  std::unique_ptr<Executable> load(const Code& code, Listings* /*listings*/) const override {
    return load_from(code, 0);
  }
  std::unique_ptr<Executable> load_from(const Code& code, std::size_t first_object) const;
  std::unique_ptr<Executable> load_sharing(const Executable& loaded) const override;

 private:
  struct Loaded;

  cuda::Prelude prelude_of(std::size_t index) const;
  template <class FunctionOf>
  std::unique_ptr<Loaded> with_functions(const FunctionOf& function_of) const;

  Recipe recipe_;
  Architecture gpu_;
  int device_;
  GivenNames given_;  // Empty for an exact problem.
  bool is_generic_;
};

}  // namespace shapejit::gpu
