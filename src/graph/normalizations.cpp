#include "src/graph/matcher.hpp"
#include "src/graph/rewrites.hpp"

namespace shapejit::graph {
namespace {

class NormalizationMatcher : Matcher {
 public:
  using Matcher::Matcher;

  /// The normalization that the node is, if it is d / sqrt(mean(d * d) + eps). That is a layer's if
  /// d is x - mean(x).
  std::optional<Node> normalization(const Node& node) const {
    if (node.op != Op::elementwise || !type_of(node.dtype).is_float()) return std::nullopt;
    for (const auto& [scaled, radicand] : quotients_by_roots(node.epilogue)) {
      const Id d = unwidened(scaled.value);
      for (const auto& [mean, eps] : sides_of(radicand, "+")) {
        const Reduce* reduce = mean_of_squares(mean, d);
        const bool is_small = eps.is_number() && eps.number >= 0 && eps.number <= 1;
        if (reduce == nullptr || !is_small) continue;
        const std::optional<Id> x = uncentred(d, reduce->axes);
        Node whole = node;
        whole.op = Op::normalize;
        whole.inputs = {x.value_or(d)};
        whole.epilogue = Term::acc();
        whole.problem = Normalize{.shape = node.shape,
                                  .axes = reduce->axes,
                                  .kind = x ? Normalization::layer : Normalization::rms,
                                  .eps = eps.number,
                                  .dtype = net_[whole.inputs[0]].dtype};
        return whole;
      }
    }
    return std::nullopt;
  }

 private:
  /// Each a and b for which the term is a / sqrt(b).
  std::vector<std::pair<Term, Term>> quotients_by_roots(const Term& term) const {
    std::vector<std::pair<Term, Term>> found;
    for (const auto& [scaled, scale] : sides_of(term, "*")) {
      for (const Term& radicand : arguments_of(scale, "rsqrt"))
        found.emplace_back(scaled, radicand);
      if (const auto sides = arguments_of(scale, "/");
          !sides.empty() && sides[0].is_number() && sides[0].number == 1) {
        for (const Term& radicand : arguments_of(sides[1], "sqrt"))
          found.emplace_back(scaled, radicand);
      }
    }
    if (const auto sides = arguments_of(term, "/"); !sides.empty()) {
      for (const Term& radicand : arguments_of(sides[1], "sqrt"))
        found.emplace_back(sides[0], radicand);
    }
    return found;
  }

  const Reduce* mean_that_is(const Term& term) const {
    const auto* reduce =
        is(term, Op::reduce) ? net_[term.value].problem.value().as<Reduce>() : nullptr;
    return reduce != nullptr && reduce->kind == Reduction::mean ? reduce : nullptr;
  }

  const Reduce* mean_of_squares(const Term& term, Id x) const {
    const Reduce* mean = mean_that_is(term);
    if (x < 0 || mean == nullptr || !type_of(net_[x].dtype).is_float()) return nullptr;
    const auto factors = arguments_of(Term::of(net_[term.value].inputs[0]), "*");
    const bool is_of_x =
        !factors.empty() && unwidened(factors[0].value) == x && unwidened(factors[1].value) == x;
    return is_of_x ? mean : nullptr;
  }

  /// The x for which the value is x - mean(x).
  std::optional<Id> uncentred(Id value, const Extents& axes) const {
    const auto sides = arguments_of(Term::of(value), "-");
    const Reduce* mean = sides.size() == 2 ? mean_that_is(sides[1]) : nullptr;
    if (mean == nullptr || mean->axes != axes || net_[sides[1].value].inputs[0] != sides[0].value)
      return std::nullopt;
    return unwidened(sides[0].value);
  }
};

}  // namespace

Network with_normalizations_joined(Network network) {
  for (Node& node : network.nodes) {
    if (auto whole = NormalizationMatcher(network).normalization(node)) node = std::move(*whole);
  }
  return network.needed_for(network.outputs, true);
}

}  // namespace shapejit::graph
