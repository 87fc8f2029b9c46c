// A vocoder's conv(leaky_relu(x)), where x itself is needed too. The layer that makes x cannot
// apply the activation then, so the one that reads it does.
#include "src/graph/rewrites.hpp"

namespace shapejit::graph {
namespace {

bool may_activate_input(const Node& layer) {
  const Conv* conv = layer.op == Op::conv ? layer.problem.value().as<Conv>() : nullptr;
  return conv != nullptr && conv->pass <= ConvPass::transposed && type_of(conv->dtype).is_half();
}

bool is_leaky_relu(const Node& node, const Network& network) {
  const Term& term = node.epilogue;
  return node.op == Op::elementwise && term.calls() == 1 && term.function->name == "leaky_relu" &&
         term.arguments[1].is_number() && std::abs(term.arguments[1].number) <= 1 &&
         network[term.arguments[0].value].dtype == node.dtype;
}

}  // namespace

Network with_activations_in_loads(Network network) {
  const std::vector<int> readers = network.readers();
  for (Node& layer : network.nodes) {
    if (!may_activate_input(layer)) continue;
    Id& x = layer.inputs[0];
    if (readers[x] > 1 || !is_leaky_relu(network[x], network)) continue;
    Conv conv = *layer.problem.value().as<Conv>();
    conv.x_slope = network[x].epilogue.arguments[1].number;
    layer.problem = conv;
    layer.name = network[x].name + "+" + layer.name;
    x = network[x].epilogue.arguments[0].value;
  }
  return network.needed_for(network.outputs, true);
}

}  // namespace shapejit::graph
