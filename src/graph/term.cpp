#include "src/graph/term.hpp"

#include <algorithm>

#include "src/core/checks.hpp"
#include "templates/layouts.hpp"

namespace shapejit::graph {
namespace {

void for_each_part(const Term& term, const std::function<void(const Term&)>& visit) {
  visit(term);
  for (const Term& argument : term.arguments) for_each_part(argument, visit);
}

}  // namespace

Term Term::parse(std::string_view text, const std::function<Id(std::string_view)>& id_of) {
  using Kind = Expression::Node::Kind;
  std::vector<Term> terms;
  for (const Expression::Node& node : Expression::parse(text).nodes) {
    Term term{.function = node.function, .number = node.number};
    if (node.kind == Kind::operand || node.kind == Kind::acc) term.value = id_of(node.text);
    for (const int argument : node.arguments) term.arguments.push_back(terms[argument]);
    terms.push_back(std::move(term));
  }
  return terms.back();
}

Term Term::call(std::string_view name, const Term& left, const Term& right) {
  return {expression::find_function(name, 2), {left, right}};
}

std::vector<Id> Term::values() const {
  std::vector<Id> ids;
  for_each_part(*this, [&](const Term& part) {
    if (part.value >= 0 && std::ranges::count(ids, part.value) == 0) ids.push_back(part.value);
  });
  return ids;
}

int Term::count_of(Id id) const {
  int count = 0;
  for_each_part(*this, [&](const Term& part) { count += part.value == id ? 1 : 0; });
  return count;
}

int Term::calls() const {
  int count = 0;
  for_each_part(*this, [&](const Term& part) { count += part.function != nullptr ? 1 : 0; });
  return count;
}

bool Term::fits() const {
  constexpr std::size_t kLongestText = 2000;
  return calls() <= layout::kMostFormulaCalls && values().size() <= layout::kMostFormulaOperands &&
         text([](Id /*id*/) { return "acc"; }).size() <= kLongestText;
}

Term Term::mapped(const std::function<Term(Id)>& term_of) const {
  if (value != kNone) return term_of(value);
  Term term{.function = function, .number = number};
  for (const Term& argument : arguments) term.arguments.push_back(argument.mapped(term_of));
  return term;
}

Term Term::with(Id id, const Term& replacement) const {
  return mapped([&](Id own) { return own == id ? replacement : of(own); });
}

std::string Term::text(const std::function<std::string(Id)>& name_of) const {
  if (function == nullptr)
    return is_acc() ? "acc" : value == kNone ? to_text(number) : name_of(value);
  std::vector<std::string> parts;
  for (const Term& argument : arguments) parts.push_back(argument.text(name_of));
  if (function->is_operator() && parts.size() == 2)
    return fmt::format("({}{}{})", parts[0], function->name, parts[1]);
  return fmt::format("{}({})", function->name, fmt::join(parts, ","));
}

}  // namespace shapejit::graph
