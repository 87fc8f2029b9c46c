// A graph's plans over a range of its run-time extent, at a small part of the cost of planning.
//
// Suppose that each node's extents and each slice's bounds are linear in the run-time one, and that
// at most two of a node's change. A schedule is then right if some polynomials of degree three or
// less are equal, which holds everywhere if it holds at four values. So plans are made at three
// neighbouring values, and a parabola is laid through each of their numbers. Wherever that
// foretells a fourth plan, it serves every value on the way there. Limits and rounded quotients are
// monotonic, so they cannot stray in between.
#pragma once

#include "src/graph/source.hpp"

namespace shapejit::graph {

class Interpolation {
 public:
  /// Throws InvalidProblem for an extent that does not suit the graph.
  using PlanAt = std::function<Planned(int64_t extent)>;

  /// Empty if the plans near that extent follow no such rule, as where a stride divides it.
  static std::optional<Interpolation> around(int64_t typical, const PlanAt& plan_at);

  bool covers(int64_t extent) const { return extent >= least_ && extent <= most_; }
  /// The values whose plans it was checked against. The second follows the first.
  Extents witnesses() const { return {origin_, origin_ + 1, origin_ + 2, least_, most_}; }

  /// The plan, except that its steps keep the problems of another extent, as they are slow to make.
  Planned places_at(int64_t extent) const;
  Problem problem_at(std::size_t step, int64_t extent) const { return line_at(step, extent); }
  /// For each step, the first one that has the same problem at every extent.
  const std::vector<std::size_t>& firsts() const { return firsts_; }

 private:
  struct Parabola {
    int64_t value, slope, bend;  ///< At the origin, with its first and second differences.
  };
  struct VaryingLine {
    std::string format;
    std::vector<Parabola> numbers;
  };

  Interpolation(int64_t origin, std::array<Planned, 3> plans);

  static std::vector<Parabola> through(const std::array<Extents, 3>& values);
  Extents values_at(const std::vector<Parabola>& parabolas, int64_t extent) const;
  std::string line_at(std::size_t step, int64_t extent) const;
  bool has_linear_nodes() const;
  bool foretells(Planned exact, int64_t extent) const;
  void widen(const PlanAt& plan_at);

  int64_t origin_, least_, most_;
  Planned at_origin_;
  std::string frame_;
  std::vector<Parabola> sizes_;
  std::vector<std::vector<Parabola>> nodes_;
  std::vector<VaryingLine> problems_;
  std::vector<std::size_t> firsts_;
};

}  // namespace shapejit::graph
