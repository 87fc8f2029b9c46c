#include <algorithm>
#include <cmath>
#include <map>

#include "src/graph/matcher.hpp"
#include "src/graph/rewrites.hpp"

namespace shapejit::graph {
namespace {

/// softmax(scale q keys + mask) v, where the keys are transposed.
struct WrittenOut {
  Id q = Term::kNone, keys = Term::kNone, v = Term::kNone;
  std::optional<Id> mask{};
  double scale = 1;
  bool zeroes_nan = false;  ///< Of the softmax, which a row that is wholly masked gives.
};

class AttentionMatcher : Matcher {
 public:
  AttentionMatcher(const Network& network, bool is_for_cuda)
      : Matcher(network), readers_(network.readers()), is_for_cuda_(is_for_cuda) {}

  std::optional<WrittenOut> attention(const Node& node) const {
    if (node.op != Op::matmul || node.rank() > 4) return std::nullopt;
    WrittenOut found{.v = node.inputs[1]};
    Id weights = uncopied(node.inputs[0]);
    const std::optional<Guard> guard = guard_of(weights);
    if (guard) {
      found.zeroes_nan = true;
      weights = guard->weights;
    } else if (readers_[weights] != 1) {
      return std::nullopt;
    }
    if (!is_softmax_of_rows(net_[weights])) return std::nullopt;
    const Id scores = uncopied(net_[weights].inputs[0]);
    if (readers_[scores] != 1) return std::nullopt;
    for (const auto& [product, mask] : sides_of(Term::of(scores), "+")) {
      found.mask = mask.value;
      if (mask.value < 0 || net_[mask.value].dtype != node.dtype) continue;
      if (guard && guard->mask.value_or(mask.value) != mask.value) continue;
      if (const auto whole = with_factors(found, product, node)) return whole;
    }
    if (guard && guard->mask) return std::nullopt;
    found.mask.reset();
    return with_factors(found, Term::of(scores), node);
  }

 private:
  /// Past the changes of type around a softmax.
  Id uncopied(Id id) const {
    const Id source = net_[id].op == Op::elementwise ? net_[id].epilogue.value : Term::kNone;
    const bool is_copy = source >= 0 && readers_[id] == 1 && type_of(net_[id].dtype).is_float();
    return is_copy ? uncopied(source) : id;
  }

  /// where(weights != weights, 0, weights), or else where(max(mask) == -inf, 0, weights).
  struct Guard {
    Id weights;
    std::optional<Id> mask;
  };

  std::optional<Guard> guard_of(Id id) const {
    const auto choice = arguments_of(Term::of(id), "where");
    if (choice.empty() || !choice[1].is_number() || choice[1].number != 0 || choice[0].value < 0 ||
        choice[2].value < 0 || readers_[id] != 1)
      return std::nullopt;
    const Id x = choice[2].value;
    const Term& condition = net_[choice[0].value].epilogue;
    for (const auto& [left, right] : sides_of(condition, "!=")) {
      if (left.value == x && right.value == x && readers_[x] == 2) return Guard{x, std::nullopt};
    }
    for (const auto& [most, bound] : sides_of(condition, "==")) {
      if (bound.is_number() && bound.number == -INFINITY && is_greatest_of_rows(most) &&
          readers_[x] == 1)
        return Guard{x, net_[most.value].inputs[0]};
    }
    return std::nullopt;
  }

  bool is_greatest_of_rows(const Term& term) const {
    if (!is(term, Op::reduce)) return false;
    const Reduce& op = *net_[term.value].problem.value().as<Reduce>();
    return op.kind == Reduction::max && is_along_rows(op);
  }

  template <class Statistic>
  static bool is_along_rows(const Statistic& op) {
    return std::ranges::all_of(
        op.axes, [&](int64_t axis) { return axis == -1 || axis + 1 == std::ssize(op.shape); });
  }

  static bool is_softmax_of_rows(const Node& node) {
    if (node.op != Op::normalize) return false;
    const Normalize& op = *node.problem.value().as<Normalize>();
    return op.kind == Normalization::softmax && op.groups == 1 && is_along_rows(op);
  }

  /// Takes the numbers that the term is multiplied or divided by into `scale`.
  Term unscaled(const Term& term, double& scale) const {
    if (term.value >= 0 && readers_[term.value] != 1) return term;
    for (const auto& [rest, factor] : sides_of(term, "*")) {
      if (factor.is_number() && rest.value >= 0) return unscaled(rest, scale *= factor.number);
    }
    const auto sides = arguments_of(term, "/");
    const bool divides = !sides.empty() && sides[1].is_number() && sides[0].value >= 0;
    return divides ? unscaled(sides[0], scale /= sides[1].number) : term;
  }

  std::optional<WrittenOut> with_factors(WrittenOut found, const Term& scaled,
                                         const Node& result) const {
    const Term product = unscaled(scaled, found.scale);
    if (!is(product, Op::matmul) || readers_[product.value] != 1) return std::nullopt;
    const Node& scores = net_[product.value];
    found.q = unscaled(Term::of(scores.inputs[0]), found.scale).value;
    found.keys = unscaled(Term::of(scores.inputs[1]), found.scale).value;
    const int64_t width = result.shape.back();
    const bool has_kernel =
        is_for_cuda_ ? width <= 128 : width <= 1024 && result.dtype == DType::f32;
    const bool suits = scores.shape == net_[result.inputs[0]].shape &&
                       net_[found.q].shape.back() == width && net_[found.q].dtype == result.dtype &&
                       net_[found.keys].dtype == result.dtype;
    // Any other might leave the range of f32 where the steps do not.
    const bool is_modest = found.scale >= 0x1p-20 && found.scale <= 0x1p20;
    return has_kernel && suits && is_modest ? std::optional(found) : std::nullopt;
  }

  std::vector<int> readers_;
  bool is_for_cuda_;
};

/// A softmax gives NaN for a row of -inf, and attention gives zeros. So such a row becomes NaN.
Id with_hidden_rows_as_nan(Id mask, Network& network) {
  const Node given = network[mask];
  Id most = mask;
  if (!given.shape.empty()) {
    const Problem greatest =
        Reduce{.shape = given.shape, .kind = Reduction::max, .dtype = given.dtype};
    most = network.add({.name = given.name,
                        .op = Op::reduce,
                        .shape = greatest.operands().back().shape,
                        .dtype = given.dtype,
                        .inputs = {mask},
                        .problem = greatest});
  }
  const Term zero_or_nan = Term::call("-", Term::of(most), Term::of(most));
  return network.computed(given.name, Term::call("+", Term::of(mask), zero_or_nan), given.dtype);
}

/// `inputs` are q, the transposed keys, v, and perhaps a mask.
Id add_attention(std::vector<Id> inputs, double scale, const Node& result, Network& network) {
  for (Id& id : std::span(inputs).first(3)) {
    Extents shape = network[id].shape;
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    id = network.reshaped(id, shape);
  }
  inputs[1] = network.permuted(inputs[1], {0, 1, 3, 2});
  const Extents q = network[inputs[0]].shape;
  const Attention op{.batch = q[0],
                     .heads = q[1],
                     .kv_heads = q[1],
                     .queries = q[2],
                     .keys = network[inputs[1]].shape[2],
                     .width = q[3],
                     .scale = scale,
                     .mask = inputs.size() > 3 ? Mask::additive : Mask::none,
                     .dtype = result.dtype};
  const Id id = network.add({.name = result.name,
                             .op = Op::attention,
                             .shape = q,
                             .dtype = result.dtype,
                             .inputs = inputs,
                             .problem = op});
  return network.reshaped(id, result.shape);
}

}  // namespace

Network with_attentions_joined(const Network& network, bool is_for_cuda) {
  const AttentionMatcher matcher(network, is_for_cuda);
  Network joined;
  std::vector<Id> new_ids;
  std::map<Id, Id> marked_masks;  // Layers share theirs.
  for (const Node& node : network.nodes) {
    const std::optional<WrittenOut> found = matcher.attention(node);
    if (!found) {
      new_ids.push_back(joined.add(node.renumbered([&](Id id) { return new_ids[id]; })));
      continue;
    }
    std::vector<Id> inputs = {new_ids[found->q], new_ids[found->keys], new_ids[found->v]};
    if (found->mask) {
      const Id mask = new_ids[*found->mask];
      if (!found->zeroes_nan && !marked_masks.contains(mask))
        marked_masks[mask] = with_hidden_rows_as_nan(mask, joined);
      inputs.push_back(found->zeroes_nan ? mask : marked_masks[mask]);
    }
    new_ids.push_back(add_attention(inputs, found->scale, node, joined));
  }
  for (const Id id : network.outputs) joined.outputs.push_back(new_ids[id]);
  return joined.needed_for(joined.outputs, true);
}

}  // namespace shapejit::graph
