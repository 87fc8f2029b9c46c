// A plan as plain data: the launches of some templates, which each take layout::NestArguments.
// Nests, attention, linear layers and products of f64 are planned this way.
#pragma once

#include <functional>
#include <map>

#include "src/targets/gpu/templates.hpp"
#include "templates/nest.hpp"

namespace shapejit::gpu {

/// Where a launch finds one of its views.
struct Address {
  static constexpr std::size_t kWorkspace = Call::kMostOperands;

  static Address in_workspace(int64_t offset) { return {kWorkspace, offset}; }

  std::size_t slot = 0;  ///< Among a Call's pointers.
  int64_t offset = 0;
};

using Addresses = std::array<Address, layout::kLaunchViews>;

struct MappedView {
  int view;
  cuda::TensorMap map;
};

struct RecipeStep {
  std::string_view template_name;
  cuda::Prelude prelude;
  /// Names of type Index that come before the prelude. Each becomes given if a run-time extent
  /// changes it, so it must never fall as that grows.
  std::map<std::string, int64_t> numbers{};
  cuda::LaunchShape shape{};
  /// If not 0, its blocks take tile after tile, and the grid has at most so many for each SM.
  int64_t persistent_blocks = 0;
  Addresses views{};
  std::vector<MappedView> maps{};
};

struct Recipe {
  /// Returns where that starts.
  Address add_workspace(int64_t bytes) {
    return Address::in_workspace(
        std::exchange(workspace_bytes, workspace_bytes + round_up(bytes, layout::kLineBytes)));
  }

  std::string algorithm, parameters{};
  double seconds = 0;
  std::vector<RecipeStep> steps{};
  int64_t workspace_bytes = 0;
  /// If the weights are packed, the first step's template also has the kernel `shapejit_pack`. That
  /// takes the source and the packed bytes, and has a thread for every 4 of those.
  Packing weights{};
  /// In place of `seconds`, for a model whose coefficients the fitter may change.
  std::function<double()> estimate{};
};

std::unique_ptr<Plan> plan_of(Recipe recipe, const Machine& machine);

/// With all of its numbers given.
std::unique_ptr<Plan> generic_plan_of(Recipe recipe, const Machine& machine);

}  // namespace shapejit::gpu
