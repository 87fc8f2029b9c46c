// The host's side of templates/cuda/workspace/align_rows.cu.
#pragma once

#include "src/targets/gpu/template_plan.hpp"

namespace shapejit::gpu {

struct AlignedCopy {
  std::shared_ptr<const TemplatePlan> plan;
  View view;  ///< Stands in for the operand's.
  int64_t bytes;
  /// Whether the product could gain from it.
  bool may_pay;
  /// Whether a copy of the other operand alone would be of no use.
  bool is_needed;
};

/// Of the product's a or b. Empty if that cannot be copied.
std::optional<AlignedCopy> aligned_copy_of(const Product& product, const View& operand);

}  // namespace shapejit::gpu
