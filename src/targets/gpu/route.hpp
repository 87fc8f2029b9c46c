// What comes before and after a product's own kernel: aligned copies of its operands, and the
// adding up of partial sums. Both go through the workspace.
#pragma once

#include "src/targets/gpu/launches.hpp"
#include "src/targets/gpu/partial_sums.hpp"

namespace shapejit::gpu {

class Route {
 public:
  /// The direct one. PartialSums explains `spread`.
  explicit Route(const SharedProduct& whole) : Route(whole, 1) {}
  static std::optional<Route> spreading(const SharedProduct& whole, Size2d spread);
  /// One for each choice of the operands that could gain from a copy.
  std::vector<Route> with_aligned_copies() const;
  /// With copies of "a", "b", "ab" or neither, whether they pay or not.
  std::optional<Route> copying(std::string_view operands) const;
  const std::string& copied() const { return copied_; }

  bool is_direct() const { return words_.empty(); }
  /// What the product's kernel computes, with the reduction whole or in slices.
  const SharedProduct& product(int64_t slices = 1) const {
    return leaves_sums(slices) ? sums_.value().product() : whole_;
  }
  /// The numbers of slices, above 1, that are worth trying for so many tiles of so many steps.
  std::vector<int64_t> slice_counts(int64_t tiles, int64_t steps, int64_t least_steps) const;

  /// Adds the plan that runs this one, which is of product(slices).
  void add(std::unique_ptr<TemplatePlan> plan, int64_t slices, Plans& plans) const;

 private:
  Route(SharedProduct whole, Size2d spread);

  bool leaves_sums(int64_t slices) const { return slices * spread_.h * spread_.w > 1; }
  bool fits(int64_t slices) const;

  SharedProduct whole_;  // With its copies for operands.
  Size2d spread_;
  std::optional<PartialSums> sums_;
  std::vector<Launch> copies_;
  int64_t copied_bytes_ = 0;
  std::string copied_, words_;
};

}  // namespace shapejit::gpu
