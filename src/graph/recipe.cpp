#include "src/graph/recipe.hpp"

namespace shapejit::graph {

ConstantRecipe::ConstantRecipe(const Network& whole, Id constant)
    : network(whole.needed_for({constant}, false)) {
  for (const Node& node : network.nodes) {
    key += fmt::format("\n{} {} {} {} {} {} {} {}", node.op == Op::constant ? node.name : "",
                       static_cast<int>(node.op), shape_text(node.shape), to_text(node.dtype),
                       fmt::join(node.inputs, ","), to_text(node.numbers),
                       node.epilogue.text([](Id id) { return fmt::format("v{}", id); }),
                       node.problem ? node.problem->line() : "");
  }
}

}  // namespace shapejit::graph
