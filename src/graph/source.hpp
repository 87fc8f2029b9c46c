// What a Graph holds, and the way from that to a schedule.
#pragma once

#include "shapejit/graph.hpp"
#include "src/graph/constants.hpp"
#include "src/graph/schedule.hpp"
#include "src/graph/statement.hpp"

namespace shapejit {

namespace graph {

struct Planned {
  Schedule schedule;
  std::vector<OperandInfo> inputs{}, outputs{};
  /// The shape of each node that the statements make, and apart from it each slice's numbers.
  std::vector<Extents> node_extents{};
};

}  // namespace graph

struct GraphSource {
  void add(const graph::Statement& statement);

  /// At the typical extent, if none is given. Throws InvalidProblem.
  graph::Planned plan(const Target& target, const GraphOptions& options,
                      std::optional<std::int64_t> extent = {}) const;
  /// Each step's problem, with a run-time extent if it has one that follows the graph's.
  std::vector<Problem> problems_of(const graph::Planned& typical_plan, const Target& target,
                                   const GraphOptions& options) const;

  /// Those that it was made with, or else new ones with the values that it has been given.
  std::shared_ptr<WeightsState> weights_to_compile() const;

  std::vector<graph::Statement> statements;
  graph::Elaboration typical;
  std::map<std::string, Buffer> values;  ///< Of the constants that have been given theirs.
  std::shared_ptr<WeightsState> weights;
};

namespace graph {

/// A problem with each extent that it could leave to the call, by what those share at any value.
std::map<std::string, Problem> varying_forms_of(const Problem& problem, const Target& target);

}  // namespace graph
}  // namespace shapejit
