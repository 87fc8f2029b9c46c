#include "src/graph/narrow_linear.hpp"

#include <algorithm>

#include "src/graph/matcher.hpp"
#include "src/graph/rewrites.hpp"

namespace shapejit::graph {
namespace {

const Linear& options_of(const Node& node) {
  return *node.problem.value().as<Linear>();
}

Linear problem_of(const Fields& f, const Network& network) {
  const Node& x = network[f.value("x")];
  const Node& w = network[f.value("w")];
  const bool has_experts = f.find("offsets") != nullptr;
  require(!x.shape.empty(), "x", "has no axes");
  require(w.rank() == (has_experts ? 3 : 2), "w", "expected {} axes, but {} is {}",
          has_experts ? 3 : 2, w.name, shape_text(w.shape));
  Linear op{.m = count_of(x.shape) / x.shape.back(),
            .n = w.shape[w.rank() - 2],
            .k = x.shape.back(),
            .experts = has_experts ? w.shape[0] : 0,
            .gate = f.get("gate", Activation::none),
            .bits = f.get<int64_t>("bits", 0),
            .group = f.get<int64_t>("group", 0),
            .zeros = f.find("w_zeros") != nullptr,
            .dtype = x.dtype,
            .out_dtype = f.get("out_dtype", std::optional<DType>())};
  if (op.gate != Activation::none) op.n = ceil_div(op.n, 2);
  if (op.bits == 0 && w.dtype != x.dtype) op.w_dtype = w.dtype;
  require(op.bits == 0 || w.is_constant, "w", "must be constant, since it is packed");
  return op;
}

bool broadcasts_to(const Extents& shape, const Extents& wanted) {
  return shape.size() <= wanted.size() &&
         std::equal(shape.rbegin(), shape.rend(), wanted.rbegin(),
                    [](int64_t own, int64_t other) { return own == other || own == 1; });
}

/// activation(gate) * other, where each is the result of a narrow layer.
class GateMatcher : Matcher {
 public:
  explicit GateMatcher(const Network& network) : Matcher(network), readers_(network.readers()) {}

  struct Gated {
    Activation activation;
    Id gate, other;  ///< The same, if they are the halves of one layer's result.
  };

  std::optional<Gated> gated(Id id) const {
    if (net_[id].op != Op::elementwise) return std::nullopt;
    for (const auto& [opening, other] : sides_of(net_[id].epilogue, "*")) {
      const auto [activation, gate, reads] = activation_in(opening);
      if (gate < 0 || other.value < 0 || readers_[gate] != reads || readers_[other.value] != 1 ||
          (opening.value >= 0 && readers_[opening.value] != 1))
        continue;
      if (gate != other.value && are_alike(net_[gate], net_[other.value]))
        return Gated{activation, gate, other.value};
      if (are_halves(net_[gate], net_[other.value]))
        return Gated{activation, net_[gate].inputs[0], net_[gate].inputs[0]};
    }
    return std::nullopt;
  }

 private:
  struct Activated {
    Activation activation = Activation::none;
    Id argument = Term::kNone;
    int reads = 1;
  };

  Activated activation_in(const Term& term) const {
    for (std::size_t i = 1; i < names_of(Activation()).size(); ++i) {
      const std::vector<Term> arguments = arguments_of(term, names_of(Activation())[i]);
      if (!arguments.empty()) return {static_cast<Activation>(i), arguments[0].value};
    }
    // As ONNX writes it.
    for (const auto& [x, factor] : sides_of(term, "*")) {
      const std::vector<Term> arguments = arguments_of(factor, "sigmoid");
      if (!arguments.empty() && arguments[0].value == x.value)
        return {Activation::silu, x.value, term.value < 0 && factor.value < 0 ? 1 : 2};
    }
    return {};
  }

  bool are_alike(const Node& gate, const Node& other) const {
    return has_weights_to_join(gate, net_) && has_weights_to_join(other, net_) &&
           gate.inputs[0] == other.inputs[0] && gate.shape == other.shape &&
           gate.problem.value().line() == other.problem.value().line();
  }

  bool are_halves(const Node& gate, const Node& other) const {
    if (gate.op != Op::slice || other.op != Op::slice || gate.inputs != other.inputs) return false;
    const Node& whole = net_[gate.inputs[0]];
    const int64_t last = std::ssize(whole.shape) - 1;
    const int64_t n = gate.shape.back();
    return whole.op == Op::narrow_linear && options_of(whole).gate == Activation::none &&
           readers_[gate.inputs[0]] == 2 && whole.shape.back() == 2 * n &&
           other.shape == gate.shape && gate.numbers == Extents{last, 0, 1} &&
           other.numbers == Extents{last, n, 1} &&
           (options_of(whole).dtype != DType::e4m3 || options_of(whole).group == 0 || n % 128 == 0);
  }

  std::vector<int> readers_;
};

}  // namespace

Id add_narrow_linear(const Fields& fields, Network& network) {
  Linear op = problem_of(fields, network);
  const std::vector<OperandInfo> table = Problem(op).operands();
  for (const std::string_view field : {"math", "w_scale", "x_zero", "x_scales", "w_scales"}) {
    require(
        fields.find(field) == nullptr || std::ranges::count(table, field, &OperandInfo::name) > 0,
        field, "is not for these weights");
  }
  Node node{.name = fields.name(),
            .op = Op::narrow_linear,
            .shape = network[fields.value("x")].shape,
            .dtype = table.back().dtype,
            .inputs = {fields.value("x")}};
  for (const OperandInfo& operand : std::span(table).subspan(1, table.size() - 2)) {
    const Node& given = network[node.inputs.emplace_back(fields.value(operand.name))];
    Extents shape = operand.shape;
    if (operand.name == "x_scales") (shape = node.shape).back() = operand.shape.back();
    const bool may_broadcast = op.dtype == DType::e4m3 && operand.name.ends_with("_scales");
    require(given.dtype == operand.dtype &&
                (may_broadcast ? broadcasts_to(given.shape, shape) : given.shape == shape),
            operand.name, "expected {} of {}, but {} is {} of {}", shape_text(shape),
            to_text(operand.dtype), given.name, shape_text(given.shape), to_text(given.dtype));
  }
  node.shape.back() = op.n;
  // Layers that differ only in their extents have the same options.
  op.m = op.n = 0;
  node.problem = op;
  const Id product = network.add(node);
  if (fields.find("bias") == nullptr) return product;
  const Id bias = fields.value("bias");
  require(op.gate == Activation::none, "bias", "cannot be combined with gate");
  require(network[bias].shape == Extents{node.shape.back()}, "bias",
          "expected {} elements, but {} is {}", node.shape.back(), network[bias].name,
          shape_text(network[bias].shape));
  return network.computed(node.name, Term::call("+", Term::of(product), Term::of(bias)),
                          node.dtype);
}

bool has_weights_to_join(const Node& node, const Network& network) {
  return node.op == Op::narrow_linear && options_of(node).bits != 0 &&
         options_of(node).gate == Activation::none && options_of(node).experts == 0 &&
         std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                     [&](Id id) { return network[id].is_constant; });
}

Network with_gated_layers_joined(const Network& network) {
  const GateMatcher matcher(network);
  Network joined;
  std::vector<Id> new_ids;
  const auto renumbered = [&](Id id) {
    return network[id].renumbered([&](Id read) { return new_ids[read]; });
  };
  for (Id id = 0; id < network.size(); ++id) {
    const auto found = matcher.gated(id);
    if (!found || network[id].dtype != network[found->gate].dtype) {
      new_ids.push_back(joined.add(renumbered(id)));
      continue;
    }
    Node layer = renumbered(found->gate);
    const Node other = renumbered(found->other);
    for (std::size_t input = 1; found->gate != found->other && input < layer.inputs.size(); ++input)
      layer.inputs[input] = joined.concatenated({layer.inputs[input], other.inputs[input]},
                                                filter_axis_in_input(layer, input));
    Linear options = options_of(layer);
    options.gate = found->activation;
    layer.problem = options;
    layer.shape = network[id].shape;
    layer.is_cast = network[id].is_cast;
    layer.name += (found->gate != found->other ? "," + other.name : "") + "+" + network[id].name;
    new_ids.push_back(joined.add(layer));
  }
  for (const Id id : network.outputs) joined.outputs.push_back(new_ids[id]);
  return joined.needed_for(joined.outputs, true);
}

}  // namespace shapejit::graph
