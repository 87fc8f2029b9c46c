#pragma once

#include <memory>

#include "src/graph/network.hpp"

namespace shapejit::graph {

/// How a constant follows from those that were given.
struct ConstantRecipe {
  ConstantRecipe(const Network& whole, Id constant);

  const Node& result() const { return network[network.outputs.front()]; }

  Network network;
  /// The same for that constant in any graph and at any extent, where its Id is not.
  std::string key;
};

using SharedRecipe = std::shared_ptr<const ConstantRecipe>;

}  // namespace shapejit::graph
