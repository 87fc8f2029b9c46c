#pragma once

#include <cstdint>

#include "shapejit/problem.hpp"
#include "src/core/operation.hpp"

namespace shapejit {

/// A problem and a target, both in the form that the cache is keyed on.
struct Request {
  Request(const Problem& given, const Target& target);

  /// The candidates, best first; never empty.
  Plans ranked_plans() const;
  Signature signature() const;
  std::int64_t alignment() const;

  Machine machine;
  Problem problem;
};

/// Null if no candidate has that name.
const Plan* find_plan(const Plans& candidates, std::string_view name);

}  // namespace shapejit
