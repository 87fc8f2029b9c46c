// A network as kernels in order, with a place for each of their operands.
#pragma once

#include "src/graph/places.hpp"
#include "src/graph/recipe.hpp"

namespace shapejit::graph {

/// Memory that one value or several views lie in.
struct Storage {
  enum class Kind : std::uint8_t { input, output, constant, temporary };

  Kind kind;
  int index;  ///< Among the inputs or the outputs.
  int64_t bytes;
  int64_t offset = 0;     ///< Of a temporary, in the workspace.
  SharedRecipe recipe{};  ///< Of a constant.
};

struct Step {
  struct Operand {
    int storage;
    int64_t bytes;
  };

  std::string name;
  Problem problem;
  std::vector<Operand> operands;  ///< For each row of the problem's table.
  std::int32_t x_zero = 0;
};

struct ScheduleRules {
  bool is_for_cuda;
  bool varies = false;
  /// If not, only the constants that were given are taken as known.
  bool folds_constants = true;
};

struct Schedule {
  Schedule(const Network& network, const ScheduleRules& rules);

  std::vector<Storage> storages;
  std::vector<Step> steps;
  int64_t workspace_bytes = 0;
};

/// For each step, the first one that has the same problem in every one of these schedules.
std::vector<std::size_t> firsts_alike(std::initializer_list<const std::vector<Step>*> schedules);

/// Gives each temporary its offset, so that those which live at the same time lie apart.
void plan_memory(Schedule& schedule);

/// What the makers of steps need of the schedule that is being made.
class Scheduling {
 public:
  virtual ~Scheduling() = default;

  virtual bool is_for_cuda() const = 0;
  /// Whether the graph has a run-time extent.
  virtual bool varies() const = 0;
  virtual const Place& place_of(Id id) = 0;
  /// A dense copy.
  virtual Place copy_of(const Place& place) = 0;
  /// Where the node's result is to go: where a later node wants it if that suits, and else new
  /// memory.
  virtual Place result(const std::function<bool(const Place&)>& suits) = 0;
  /// `own` are the problem's own operands, in the order of its table, and `operands` those of the
  /// expression, with a stride for each axis that it counts.
  virtual void add_step(const Problem& problem, const std::vector<Place>& own, const Term& term,
                        const std::vector<Place>& operands) = 0;
};

/// Adds the kernel of a node that has one. It is in steps.cpp.
void add_steps(const Node& node, const Network& network, Scheduling& scheduling);

/// A step whose y is an expression of x, which is acc, and some operands. All have y's shape.
void add_elementwise_step(Place x, Place y, const Term& term, std::vector<Place> operands,
                          Scheduling& scheduling);

}  // namespace shapejit::graph
