// A graph that is evaluated as it is written, and can then be held to those values.
#pragma once

#include "shapejit/graph.hpp"
#include "src/checking/sweep/random.hpp"
#include "src/checking/verify/evaluation.hpp"

namespace shapejit::sweep {

using verify::Array, verify::Evaluation, verify::Extents;

class GraphTrial {
 public:
  using Name = std::string;
  /// In a shape, the run-time extent.
  static constexpr int64_t kLength = -1;

  /// `lengths` are values of a run-time extent, with the typical one first; empty if it has none.
  GraphTrial(DType dtype, Extents lengths, bool fuses, std::uint64_t seed);

  /// Its axes lie in memory in this order.
  Name input(const Extents& shape, const Extents& order);
  /// Its values are uniform between the two.
  Name constant(const Extents& shape, double least, double most);
  Name node(const std::string& statement, const std::function<Array(const Evaluation&)>& meaning);
  void output(const Name& name);

  /// With kLength along the axes that have the run-time extent. Any other function of that is
  /// another negative number.
  Extents shape_of(const Name& name) const;
  /// Its exact value at the typical length.
  const Array& operator[](const Name& name) const { return cases_.front().exact[name]; }

  std::string text() const;
  /// What is wrong; empty if nothing is.
  std::string check(const Runtime& runtime, const Target& target) const;

 private:
  struct Case {
    int64_t length;
    Evaluation exact, rounded;
    std::vector<verify::Tensor> inputs{};
  };

  Name next_name();
  std::string check(const CompiledGraph& compiled, const Case& own) const;

  DType dtype_;
  bool varies_, fuses_;
  std::uint64_t seed_;
  int nodes_ = 0;
  Graph graph_;
  std::vector<Case> cases_;
  std::vector<Name> outputs_;
};

}  // namespace shapejit::sweep
