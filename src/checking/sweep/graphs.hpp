#pragma once

#include "src/checking/sweep/graph_trial.hpp"

namespace shapejit::sweep {

/// Between them, such graphs have every kind of view and layer, and the patterns that are fused.
GraphTrial random_graph(const Target& target, Random& random);

}  // namespace shapejit::sweep
