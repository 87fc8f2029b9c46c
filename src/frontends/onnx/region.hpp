#pragma once

#include <set>
#include <unordered_map>

#include "src/frontends/onnx/graphs.hpp"
#include "src/frontends/onnx/launch.hpp"

namespace shapejit::onnx {

/// Nodes that ONNX Runtime has fused into one. Their statements are written at the first call with
/// each shape, when every extent is known.
class Region {
 public:
  Region(Engine& engine, Ort::ConstGraph graph, Ort::ConstNode fused);

  /// Many threads may call it at once.
  void run(OrtKernelContext* context);

 private:
  using SharedLaunch = std::shared_ptr<const Launch>;

  void demand(const Value& value);
  /// Those that are not constants, with the values of those that the host needs.
  std::vector<Tensor> inputs_in(Ort::KernelContext context) const;
  SharedLaunch find(const std::string& signature);
  void keep(const std::string& signature, const SharedLaunch& launch);
  SharedLaunch prepare(Ort::KernelContext context, const std::vector<Tensor>& inputs);

  Engine& engine_;
  Model model_;
  std::vector<const Value*> inputs_, outputs_;
  std::vector<bool> is_constant_;    // Of each input.
  std::vector<bool> is_on_host_;     // Of each node.
  std::set<const Value*> demanded_;  // Those whose values the host needs.

  std::mutex preparing_;  // For the next two, and the model's constants.
  std::map<std::string, const Value*> constants_;
  Graphs graphs_;

  std::mutex finding_;
  std::unordered_map<std::string, SharedLaunch> launches_;
  std::deque<std::string> signatures_;  // With the oldest first.
  std::size_t known_bytes_ = 0;
};

}  // namespace shapejit::onnx
