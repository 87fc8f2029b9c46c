// Squeeze-and-excite ends by multiplying an image by a gate for each of its channels. If a 1x1
// convolution follows, the gate can scale its filters instead, and spare a pass over the image.
#include "src/graph/rewrites.hpp"

namespace shapejit::graph {
namespace {

/// Filters that are not constant cannot be packed. On an H200 they lost with fewer pixels than
/// this.
constexpr int64_t kLeastPixelsPerFilter = 8;

bool has_few_plain_filters(const Node& node) {
  const auto* conv = node.op == Op::conv2d ? node.problem.value().as<Conv2d>() : nullptr;
  return conv != nullptr && !node.has_8_bit_factors() && conv->groups == 1 &&
         conv->kernel.h * conv->kernel.w == 1 && conv->algo == ConvAlgo::automatic &&
         node.shape[2] * node.shape[3] >= kLeastPixelsPerFilter * node.shape[1];
}

struct Gating {
  Id image, gate;
};

std::optional<Gating> gating_of(const Node& node, const Network& network) {
  const std::vector<Id> factors = node.epilogue.values();
  if (node.op != Op::elementwise || factors.size() != 2 || node.epilogue.calls() != 1 ||
      node.epilogue.function->name != "*")
    return std::nullopt;
  for (const Gating gating : {Gating{factors[0], factors[1]}, {factors[1], factors[0]}}) {
    const Node& image = network[gating.image];
    const Node& gate = network[gating.gate];
    // Any other gate might take the filters out of their type's range.
    const expression::Function* last = gate.epilogue.function;
    if (last != nullptr && last->name.ends_with("sigmoid") && image.shape == node.shape &&
        gate.shape == Extents{node.shape[0], node.shape[1], 1, 1} && image.dtype == node.dtype)
      return gating;
  }
  return std::nullopt;
}

void move_gate_to_filters(const Gating& gating, Node& layer, Network& network) {
  Conv2d conv = *layer.problem.value().as<Conv2d>();
  conv.per_sample = true;
  layer.problem = conv;
  const Id filters = network.reshaped(layer.inputs[1], {1, layer.shape[1], conv.x.c});
  const Id gate = network.reshaped(gating.gate, {conv.x.n, 1, conv.x.c});
  layer.inputs[1] =
      network.computed(network[layer.inputs[0]].name,
                       Term::call("*", Term::of(filters), Term::of(gate)), conv.dtype);
  layer.inputs[0] = gating.image;
}

}  // namespace

Network with_gates_in_filters(const Network& network) {
  const std::vector<int> readers = network.readers();
  Network changed;
  std::vector<Id> new_ids;
  for (const Node& given : network.nodes) {
    Node node = given.renumbered([&](Id id) { return new_ids[id]; });
    if (has_few_plain_filters(node) && readers[given.inputs[0]] == 1) {
      if (const auto gating = gating_of(changed[node.inputs[0]], changed))
        move_gate_to_filters(*gating, node, changed);
    }
    new_ids.push_back(changed.add(node));
  }
  for (const Id id : network.outputs) changed.outputs.push_back(new_ids[id]);
  return changed.needed_for(changed.outputs, true);
}

}  // namespace shapejit::graph
