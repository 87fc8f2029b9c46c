#include <algorithm>
#include <map>
#include <ranges>

#include "src/graph/narrow_linear.hpp"
#include "src/graph/rewrites.hpp"

namespace shapejit::graph {
namespace {

/// The same for products that differ only in their filters; empty for one that must stay alone.
std::string likeness_of(const Network& network, Id id) {
  // Each part of the result stays aligned for the widest loads.
  constexpr int64_t kAlignment = 16;
  const Node& node = network[id];
  if ((node.op != Op::conv2d && node.op != Op::linear && !has_weights_to_join(node, network)) ||
      !node.epilogue.values().empty() ||
      node.shape[node.channel_axis()] * size_of(node.dtype) % kAlignment != 0 ||
      !std::ranges::all_of(node.inputs | std::views::drop(1),
                           [&](Id own) { return network[own].is_constant; }))
    return {};
  Problem options = node.problem.value();
  if (const auto* given = options.as<Conv2d>()) {
    if (given->groups > 1) return {};
    Conv2d conv = *given;
    conv.k = 1;
    options = conv;
  }
  return fmt::format("{} {} {} {} {} {}", node.inputs[0], node.has_bias(), node.x_zero.value_or(0),
                     to_text(node.dtype), node.epilogue.text({}), options.line());
}

/// Returns each one's slice.
std::vector<Id> add_merged(const std::vector<Node>& alike, Network& network) {
  Node all = alike.front();
  const auto axis = static_cast<int64_t>(all.channel_axis());
  for (const Node& node : std::span(alike).subspan(1)) {
    all.name += "," + node.name;
    all.shape[axis] += node.shape[axis];
  }
  for (std::size_t input = 1; input < all.inputs.size(); ++input) {
    std::vector<Id> parts;
    for (const Node& node : alike) parts.push_back(node.inputs[input]);
    all.inputs[input] = network.concatenated(parts, filter_axis_in_input(all, input));
  }
  const Id merged = network.add(all);
  std::vector<Id> slices;
  for (int64_t start = 0; const Node& node : alike)
    slices.push_back(network.sliced(merged, axis, std::exchange(start, start + node.shape[axis]),
                                    node.shape[axis]));
  return slices;
}

}  // namespace

Network with_products_merged(const Network& network) {
  // An output or a part of a concatenation is written in its place, and a slice would be copied.
  std::vector<bool> has_place(network.nodes.size());
  for (const Id id : network.outputs) has_place[id] = true;
  for (const Node& node : network.nodes) {
    for (const Id id : node.inputs) has_place[id] = has_place[id] || node.op == Op::concat;
  }
  std::map<std::string, std::vector<Id>> by_likeness;
  for (Id id = 0; id < network.size(); ++id) {
    if (const std::string likeness = likeness_of(network, id); !likeness.empty() && !has_place[id])
      by_likeness[likeness].push_back(id);
  }
  std::map<Id, std::vector<Id>> by_first;
  for (const std::vector<Id>& group : by_likeness | std::views::values) {
    if (group.size() > 1) by_first[group.front()] = group;
  }

  // The constants come first, so every part's weights are there by the time of the first part.
  Network merged;
  std::vector<Id> new_ids(network.nodes.size(), Term::kNone);
  const auto renumbered = [&](Id id) {
    return network[id].renumbered([&](Id read) { return new_ids[read]; });
  };
  for (Id id = 0; id < network.size(); ++id) {
    if (const auto found = by_first.find(id); found != by_first.end()) {
      std::vector<Node> alike;
      std::ranges::transform(found->second, std::back_inserter(alike), renumbered);
      for (std::size_t i = 0; const Id slice : add_merged(alike, merged))
        new_ids[found->second[i++]] = slice;
    }
    if (new_ids[id] == Term::kNone) new_ids[id] = merged.add(renumbered(id));
  }
  for (const Id id : network.outputs) merged.outputs.push_back(new_ids[id]);
  return merged.needed_for(merged.outputs, true);
}

}  // namespace shapejit::graph
