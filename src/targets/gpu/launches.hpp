// A plan of several launches, which hand their results on through the workspace.
#pragma once

#include <vector>

#include "src/targets/gpu/template_plan.hpp"

namespace shapejit::gpu {

struct Launch {
  using Offset = std::optional<int64_t>;

  std::shared_ptr<const TemplatePlan> plan;
  /// Follows the problem's symbol in the kernel's name. Empty for the product itself, whose name
  /// and packed operands are those of the whole plan.
  std::string_view suffix{};
  /// Where its operands are in the workspace, for those that are not the call's.
  Offset a{}, b{}, y{};
  /// Whether its a is the call's second factor.
  bool reads_b = false;
};

/// `words` follow the product's parameters in the plan's name.
std::unique_ptr<Plan> plan_of_launches(std::vector<Launch> launches, std::string words,
                                       int64_t workspace_bytes, int device);

}  // namespace shapejit::gpu
