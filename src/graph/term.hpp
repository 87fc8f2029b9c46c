// An expression over a network's values, in a form that can be taken apart and put together.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "src/core/expression.hpp"

namespace shapejit::graph {

/// A node's index.
using Id = int;

struct Term {
  static constexpr Id kAcc = -1, kNone = -2;

  static Term of(Id id) { return {.value = id}; }
  static Term acc() { return of(kAcc); }
  /// `id_of` finds each name. Throws InvalidProblem.
  static Term parse(std::string_view text, const std::function<Id(std::string_view)>& id_of);
  static Term call(std::string_view name, const Term& left, const Term& right);

  bool is_acc() const { return value == kAcc; }
  bool is_number() const { return function == nullptr && value == kNone; }
  /// Those that it reads, without acc and without repeats.
  std::vector<Id> values() const;
  int count_of(Id id) const;
  int calls() const;
  /// Whether a kernel's expression can be this large.
  bool fits() const;

  /// With each value, acc included, replaced by `term_of` it.
  Term mapped(const std::function<Term(Id)>& term_of) const;
  Term with(Id id, const Term& replacement) const;
  std::string text(const std::function<std::string(Id)>& name_of) const;

  const expression::Function* function = nullptr;
  std::vector<Term> arguments{};
  Id value = kNone;
  double number = 0;
};

}  // namespace shapejit::graph
