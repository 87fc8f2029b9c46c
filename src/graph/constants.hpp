// The way from a constant's values to the forms that kernels read.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "shapejit/runtime.hpp"
#include "src/graph/recipe.hpp"

namespace shapejit {

namespace graph {

/// Gives the dense values of a `constant` node, in host memory.
using ReadConstant = std::function<Buffer(const Node& constant)>;

/// A constant as one kind of kernel reads it: plain in the target's memory, or packed.
struct ConstantForm {
  /// Whether that kernel can read it, where null stands for any that takes plain values.
  bool suits(const Kernel* kernel) const {
    return kernel != nullptr ? kernel->accepts(packed) : !packer;
  }

  SharedRecipe recipe;
  Runtime runtime;
  std::optional<Kernel> packer{};
  Buffer plain{};
  Packed packed{};
};

using SharedForm = std::shared_ptr<const ConstantForm>;

}  // namespace graph

/// What the copies of a Weights share.
struct WeightsState {
  explicit WeightsState(graph::ReadConstant its_read) : read(std::move(its_read)) {}

  /// Makes each form that follows from one of these constants again, in the same memory.
  void refresh(const std::vector<std::string>& names);

  graph::ReadConstant read;
  std::mutex mutex;
  /// By their targets and recipes. The graphs that use them keep them alive.
  std::multimap<std::string, std::weak_ptr<const graph::ConstantForm>> forms;
};

namespace graph {

/// The constants of one graph on one target. Each is worked out, uploaded and packed once, however
/// many steps and extents use it.
class Constants {
 public:
  Constants(Runtime runtime, const Target& target, std::shared_ptr<WeightsState> weights)
      : runtime_(std::move(runtime)), target_(target), weights_(std::move(weights)) {}

  /// Packed for the kernel, or plain if that is null.
  SharedForm form_of(const SharedRecipe& recipe, const Kernel* packer);

 private:
  SharedForm made(const SharedRecipe& recipe, const Kernel* packer) const;

  Runtime runtime_;
  Target target_;
  std::shared_ptr<WeightsState> weights_;
  /// A captured launch may read a form after its extent has left the graph's cache.
  std::set<SharedForm> used_;
};

}  // namespace graph
}  // namespace shapejit
