#pragma once

#include <cstdint>

#include "shapejit/problem.hpp"
#include "src/core/operation.hpp"

namespace shapejit {

/// What the cache is keyed on, and events are about.
struct Subject {
  Machine machine;
  std::string line;
};

/// A problem and a target, both in normal form.
struct Request : Subject {
  Request(const Problem& given, const Target& target) : Request(given, Machine(target)) {}
  Request(const Problem& given, Machine resolved);

  /// The candidates, in any order; never empty.
  Plans plans() const;
  /// Best first.
  Plans ranked_plans() const;
  /// As Operation::exemplars and Operation::plan_generic.
  std::vector<Request> exemplars() const;
  /// If its operation names no exemplars: the generic plan for which it would be one, or null.
  std::unique_ptr<Plan> own_generic_plan() const;
  std::unique_ptr<Plan> generic_plan(const Request& exemplar) const;

  /// The line as an identifier, which is a kernel's name in profilers.
  std::string symbol(bool generic) const;
  bool varies() const { return !problem.varying_extent().empty(); }
  /// For a problem with a run-time extent: the exact one. Throws InvalidProblem.
  Request at(int64_t extent) const { return {problem.at(extent), machine}; }
  /// Likewise: what it has in common with the problems that differ only in the typical value.
  Subject layer() const;
  /// What leads to its code in a cache: its layer, and the exact problem at the least extent, whose
  /// normal form may have lost strides. Empty if it has no run-time extent, or is for the CPU.
  std::vector<Subject> linked_subjects() const;
  /// False if there is nothing to compute.
  bool has_output() const;
  std::int64_t alignment() const;

  Problem problem;
  OperandTable operands;
};

/// Null if no candidate has that name.
const Plan* find_plan(const Plans& candidates, std::string_view name);

}  // namespace shapejit
