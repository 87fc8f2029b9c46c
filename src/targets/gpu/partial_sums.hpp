// A product that leaves f32 sums in the workspace, and the host's side of
// templates/cuda/workspace/add_sums.cu, which finishes them.
#pragma once

#include <map>

#include "src/targets/gpu/template_plan.hpp"

namespace shapejit::gpu {

class PartialSums {
 public:
  /// The most partial sums of one output.
  static constexpr int64_t kMostTerms = 1024;

  /// `spread` is 1x1, or some of the window's taps, which then become columns of their own: each
  /// pixel is multiplied once by the filters of all those taps, and an output adds up sums from
  /// neighbouring pixels. Empty if the product's sums cannot be kept so.
  static std::optional<PartialSums> of(const Product& whole, Size2d spread);

  /// What computes the sums of one slice of the reduction.
  const SharedProduct& product() const { return product_; }
  int64_t bytes(int64_t slices) const { return 4 * slices * product_->slice_stride; }
  int64_t terms(int64_t slices) const { return slices * adding_->a.window.taps(); }
  const std::shared_ptr<const TemplatePlan>& adding_plan(int64_t slices) const;

 private:
  PartialSums(const Product& product, const Product& adding)
      : product_(std::make_shared<const Product>(product)),
        adding_(std::make_shared<const Product>(adding)) {}

  SharedProduct product_;
  SharedProduct adding_;  // Its a is the sums, with a window over the spread taps.
  mutable std::map<int64_t, std::shared_ptr<const TemplatePlan>> adding_plans_;
};

/// Takes sums through the epilogue to y. They are its a, which is dense but for margins, or without
/// `has_sums` they are zeros.
std::unique_ptr<Plan> finishing_plan(const Product& product, bool has_sums);

}  // namespace shapejit::gpu
