#include "src/frontends/onnx/partition.hpp"

#include <ranges>

#include "src/frontends/onnx/abilities.hpp"
#include "src/frontends/onnx/operators/operator.hpp"

namespace shapejit::onnx {
namespace {

/// Stages alternate between ONNX Runtime and us, and count from the end. Each node runs as late as
/// it can, so that a mask which ONNX Runtime prepares does not cut the first layer in two.
std::vector<int> stages_of(const Model& model, const std::vector<std::string>& reasons,
                           const std::vector<bool>& is_on_host) {
  std::vector<int> stages(model.nodes.size());
  for (const Node& node : model.nodes | std::views::reverse) {
    int& stage = stages[node.index];
    const bool is_ours = reasons[node.index].empty();
    if ((stage % 2 == 1) != is_ours) ++stage;
    const auto precede = [&](const Value* value, int gap) {
      if (value == nullptr || value->producer == nullptr) return;
      int& earlier = stages[value->producer->index];
      earlier = std::max(earlier, stage + (is_on_host[value->producer->index] ? 0 : gap));
    };
    for (const Value* input : node.inputs) precede(input, 0);
    if (!is_ours) continue;
    // A parameter that a kernel computes must be complete before this region is written.
    for (const Value* parameter : values_needed_by(node, false)) precede(parameter, 1);
  }
  return stages;
}

}  // namespace

Partition::Partition(const Model& model, bool is_for_cuda) {
  const std::vector<bool> is_on_host = nodes_on_host(model);
  for (const Node& node : model.nodes) {
    reasons.push_back(node.has_provider        ? "an earlier provider took it"
                      : is_on_host[node.index] ? ""
                                               : why_no_kernel(node, is_for_cuda));
  }
  std::map<int, std::vector<std::size_t>> by_stage;
  for (std::size_t index = 0; const int stage : stages_of(model, reasons, is_on_host)) {
    if (stage % 2 == 1) by_stage[stage].push_back(index);
    ++index;
  }
  const auto is_heavy = [&](std::size_t index) {
    return operator_of(model.nodes[index])->work == Operator::Work::heavy;
  };
  for (const std::vector<std::size_t>& region : by_stage | std::views::values) {
    if (region.size() == model.nodes.size() || std::ranges::any_of(region, is_heavy)) {
      regions.push_back(region);
      continue;
    }
    for (const std::size_t index : region)
      reasons[index] = "its region would have no product or convolution";
  }
}

std::string Partition::report(const Model& model) const {
  // By the reason and the operator.
  std::map<std::pair<std::string, std::string>, std::vector<const Node*>> left;
  for (const Node& node : model.nodes) {
    if (!reasons[node.index].empty()) left[{reasons[node.index], node.op}].push_back(&node);
  }
  std::string text =
      fmt::format("shapejit took {} of {} nodes, in {} region{}\n", std::ranges::count(reasons, ""),
                  reasons.size(), regions.size(), regions.size() == 1 ? "" : "s");
  for (const auto& [why, nodes] : left) {
    text += fmt::format("left {} {}, first {}: {}\n", nodes.size(), why.second, nodes.front()->name,
                        why.first);
  }
  return text;
}

}  // namespace shapejit::onnx
