// For the rewrites that recognize an operation which is written out in its steps.
#pragma once

#include "src/graph/network.hpp"

namespace shapejit::graph {

/// Looks at a network's values through the elementwise nodes that make them.
class Matcher {
 public:
  explicit Matcher(const Network& network) : net_(network) {}

 protected:
  bool is(const Term& term, Op op) const { return term.value >= 0 && net_[term.value].op == op; }
  bool is_open(Id id) const {
    return id >= 0 && net_[id].op == Op::elementwise && !net_[id].is_cast;
  }
  Term opened(const Term& term) const {
    return is_open(term.value) ? opened(net_[term.value].epilogue) : term;
  }
  /// None if it is no call of that function.
  std::vector<Term> arguments_of(const Term& term, std::string_view name) const {
    const Term call = opened(term);
    return call.function != nullptr && call.function->name == name ? call.arguments
                                                                   : std::vector<Term>();
  }
  /// In both orders; none if it is not that operator.
  std::vector<std::pair<Term, Term>> sides_of(const Term& term, std::string_view symbol) const {
    const std::vector<Term> sides = arguments_of(term, symbol);
    if (sides.size() != 2) return {};
    return {{sides[0], sides[1]}, {sides[1], sides[0]}};
  }

  /// The floats that it is a copy of in f32, or else itself.
  Id unwidened(Id id) const {
    const Id source = is_open(id) ? net_[id].epilogue.value : Term::kNone;
    return source >= 0 && type_of(net_[source].dtype).is_float() ? source : id;
  }

  const Network& net_;
};

}  // namespace shapejit::graph
