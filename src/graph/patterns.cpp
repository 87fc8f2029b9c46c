#include "src/graph/rewrites.hpp"

namespace shapejit::graph {
namespace {

/// Looks at a network's values through the elementwise nodes that make them.
class Matcher {
 public:
  explicit Matcher(const Network& network) : net_(network) {}

  /// The normalization that the node is, if it is x * rsqrt(mean(x * x) + eps).
  std::optional<Node> rms_normalization(const Node& node) const {
    if (node.op != Op::elementwise || !type_of(node.dtype).is_float()) return std::nullopt;
    for (const auto& [x, scale] : sides_of(node.epilogue, "*")) {
      if (!is_call(scale, "rsqrt")) continue;
      for (const auto& [mean, eps] : sides_of(opened(scale).arguments[0], "+")) {
        const Reduce* reduce = mean_of_squares(mean, unwidened(x.value));
        const bool is_small = eps.is_number() && eps.number >= 0 && eps.number <= 1;
        if (reduce == nullptr || !is_small) continue;
        Node whole = node;
        whole.op = Op::normalize;
        whole.inputs = {unwidened(x.value)};
        whole.epilogue = Term::acc();
        whole.problem = Normalize{.shape = node.shape,
                                  .axes = reduce->axes,
                                  .kind = Normalization::rms,
                                  .eps = eps.number,
                                  .dtype = net_[whole.inputs[0]].dtype};
        return whole;
      }
    }
    return std::nullopt;
  }

 private:
  bool is_open(Id id) const {
    return id >= 0 && net_[id].op == Op::elementwise && !net_[id].is_cast;
  }
  Term opened(const Term& term) const {
    return is_open(term.value) ? opened(net_[term.value].epilogue) : term;
  }
  bool is_call(const Term& term, std::string_view name) const {
    return opened(term).function != nullptr && opened(term).function->name == name;
  }
  /// In both orders; none if it is not that operator.
  std::vector<std::pair<Term, Term>> sides_of(const Term& term, std::string_view symbol) const {
    if (!is_call(term, symbol)) return {};
    const std::vector<Term> sides = opened(term).arguments;
    return {{sides[0], sides[1]}, {sides[1], sides[0]}};
  }

  /// The floats that it is a copy of in f32, or else itself.
  Id unwidened(Id id) const {
    const Id source = is_open(id) ? net_[id].epilogue.value : Term::kNone;
    return source >= 0 && type_of(net_[source].dtype).is_float() ? source : id;
  }

  const Reduce* mean_of_squares(const Term& term, Id x) const {
    if (x < 0 || term.value < 0 || net_[term.value].op != Op::reduce) return nullptr;
    const Node& mean = net_[term.value];
    const auto factors = sides_of(Term::of(mean.inputs[0]), "*");
    const auto* reduce = mean.problem.value().as<Reduce>();
    const bool is_of_x = !factors.empty() && unwidened(factors[0].first.value) == x &&
                         unwidened(factors[0].second.value) == x;
    return is_of_x && reduce->kind == Reduction::mean && type_of(net_[x].dtype).is_float()
               ? reduce
               : nullptr;
  }

  const Network& net_;
};

}  // namespace

Network with_normalizations_joined(Network network) {
  for (Node& node : network.nodes) {
    if (auto whole = Matcher(network).rms_normalization(node)) node = std::move(*whole);
  }
  return network.needed_for(network.outputs, true);
}

}  // namespace shapejit::graph
