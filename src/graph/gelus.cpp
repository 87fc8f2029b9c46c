#include <algorithm>
#include <cmath>
#include <numbers>

#include "src/graph/matcher.hpp"
#include "src/graph/rewrites.hpp"

namespace shapejit::graph {
namespace {

class GeluMatcher : Matcher {
 public:
  using Matcher::Matcher;

  /// The x for which the term is x * 0.5 * (1 + erf(x / sqrt(2))), with its factors in any order.
  std::optional<Id> argument_of_gelu(const Term& term) const {
    for (const auto& [pair, third] : sides_of(term, "*")) {
      for (const auto& [first, second] : sides_of(pair, "*")) {
        for (const auto& [x, half, sum] :
             {std::array{first, second, third}, {first, third, second}, {third, first, second}}) {
          if (x.value >= 0 && is_number(half, 0.5) && is_one_plus_erf(sum, x.value)) return x.value;
        }
      }
    }
    return std::nullopt;
  }

 private:
  /// As f32 has it.
  static bool is_number(const Term& term, double number) {
    return term.is_number() && static_cast<float>(term.number) == static_cast<float>(number);
  }

  bool is_one_plus_erf(const Term& term, Id x) const {
    return std::ranges::any_of(sides_of(term, "+"), [&](const auto& sides) {
      const std::vector<Term> inner = arguments_of(sides.second, "erf");
      return is_number(sides.first, 1) && !inner.empty() && is_over_root_of_2(inner[0], x);
    });
  }

  bool is_over_root_of_2(const Term& term, Id x) const {
    if (const auto sides = arguments_of(term, "/"); !sides.empty())
      return sides[0].value == x && is_number(sides[1], std::numbers::sqrt2);
    return std::ranges::any_of(sides_of(term, "*"), [&](const auto& sides) {
      return sides.first.value == x && is_number(sides.second, std::numbers::sqrt2 / 2);
    });
  }
};

}  // namespace

Network with_gelus_joined(Network network) {
  for (Node& node : network.nodes) {
    if (node.op != Op::elementwise) continue;
    if (const auto x = GeluMatcher(network).argument_of_gelu(node.epilogue))
      node.epilogue = {expression::find_function("gelu", 1), {Term::of(*x)}};
  }
  return network;
}

}  // namespace shapejit::graph
