#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "src/graph/places.hpp"
#include "src/graph/rewrites.hpp"

namespace shapejit::graph {
namespace {

/// The call that has acc as an argument; null if acc is the whole term.
Term* parent_of_acc(Term& term) {
  for (Term& argument : term.arguments) {
    if (argument.is_acc()) return &term;
    if (Term* found = parent_of_acc(argument)) return found;
  }
  return nullptr;
}

/// The axis of a layer's weights that counts its output channels, if one does.
std::optional<std::size_t> filter_axis_of(const Node& layer) {
  if (layer.has_8_bit_factors()) return std::nullopt;
  if (layer.op == Op::conv2d || layer.op == Op::linear) return 0;
  if (layer.op != Op::conv) return std::nullopt;
  const Conv& conv = *layer.problem.value().as<Conv>();
  if (conv.pass == ConvPass::forward) return 0;
  return conv.groups == 1 ? std::optional(1) : std::nullopt;
}

/// Builds the new network node by node. One that is fused into a later node stays, with no reader.
class Fuser {
 public:
  explicit Fuser(bool is_for_cuda) : is_for_cuda_(is_for_cuda) {}

  Network run(const Network& old) {
    const std::vector<int> old_readers = old.readers();
    std::vector<Id> new_ids;
    for (const Node& given : old.nodes) {
      const Node node = given.renumbered([&](Id id) { return new_ids[id]; });
      const Id id = node.op == Op::elementwise && !node.is_constant ? fuse(node) : net_.add(node);
      readers_.resize(net_.nodes.size(), 1);
      readers_[id] = old_readers[new_ids.size()];
      new_ids.push_back(id);
    }
    for (const Id id : old.outputs) net_.outputs.push_back(new_ids[id]);
    return net_.needed_for(net_.outputs, true);
  }

 private:
  /// Whether only this node needs the value, and needs it once for each of its own elements.
  bool is_only_for(Id id, const Node& node) const {
    return id < std::ssize(readers_) && readers_[id] == 1 && !net_[id].is_constant &&
           net_[id].shape == node.shape && !net_[id].is_cast;
  }

  Id fuse(Node node) {
    for (const Id id : node.epilogue.values()) {
      if (is_only_for(id, node) && net_[id].op == Op::elementwise) take_in(id, node);
    }
    std::vector<Id> ids = node.epilogue.values();
    // The latest has the least left to wait for.
    std::ranges::sort(ids, std::greater());
    for (const Id id : ids) {
      if (!is_only_for(id, node)) continue;
      if (const std::optional<Id> fused = fuse_into(id, node)) return *fused;
    }
    return net_.add(node);
  }

  void take_in(Id id, Node& node) {
    const Term joined = node.epilogue.with(id, net_[id].epilogue);
    if (!joined.fits()) return;
    for (const Id shared : net_[id].reads()) {
      if (node.epilogue.count_of(shared) > 0 && shared < std::ssize(readers_)) --readers_[shared];
    }
    node.epilogue = joined;
    node.name = net_[id].name + "+" + node.name;
  }

  bool has_types_for(const Node& host, const Node& node) const {
    if (!host.is_product()) return host.op == Op::gather || type_of(node.dtype).is_float();
    const auto suits = [&](DType dtype) {
      if (host.has_8_bit_factors()) return dtype == DType::f32 || is_quantized(dtype);
      // Of the CPU's products, only those that widen their weights store halves.
      const bool widens =
          host.op == Op::narrow_linear || type_of(net_[host.inputs[0]].dtype).is_half();
      return is_for_cuda_ || widens ? type_of(dtype).is_float() : dtype == DType::f32;
    };
    return suits(node.dtype) && std::ranges::all_of(node.epilogue.values(), [&](Id id) {
             return suits(net_[id].dtype) || is_quantized(net_[id].dtype);
           });
  }

  std::optional<Id> add_to_epilogue(Id id, const Node& node) {
    Node host = net_[id];
    if (!host.takes_epilogue() || !has_types_for(host, node)) return std::nullopt;
    Term rest = node.epilogue.with(id, Term::acc());
    while (host.epilogue.is_acc() && fold_innermost(host, rest)) continue;
    const Term joined = rest.with(Term::kAcc, host.epilogue);
    if (!joined.fits()) return std::nullopt;
    for (const Id shared : net_[id].reads()) {
      if (rest.count_of(shared) > 0 && shared < std::ssize(readers_)) --readers_[shared];
    }
    host.epilogue = joined;
    host.dtype = node.dtype;
    host.is_cast = node.is_cast;
    host.name += "+" + node.name;
    return net_.add(host);
  }

  /// Into the kernel that makes the value, past any permutations and reshapes of its result.
  std::optional<Id> fuse_into(Id id, const Node& node) {
    const Node view = net_[id];
    if (view.op != Op::permute && view.op != Op::reshape) return add_to_epilogue(id, node);
    const Id source = view.inputs.front();
    if (!is_only_for(source, net_[source])) return std::nullopt;
    std::map<Id, Id> before_view = {{id, source}};
    for (const Id operand : node.epilogue.values()) {
      if (operand == id) continue;
      const std::optional<Id> earlier = with_view_undone(operand, view);
      if (!earlier) return std::nullopt;
      before_view[operand] = *earlier;
    }
    Node moved = node;
    moved.shape = net_[source].shape;
    moved.epilogue = node.epilogue.mapped([&](Id own) { return Term::of(before_view.at(own)); });
    const std::optional<Id> fused = fuse_into(source, moved);
    if (!fused) return std::nullopt;
    const Id result = view.op == Op::permute ? net_.permuted(*fused, view.numbers)
                                             : net_.reshaped(*fused, view.shape);
    readers_.resize(net_.nodes.size(), 1);
    return result;
  }

  /// An operand that broadcasts against the view, as one that does so against the view's input.
  std::optional<Id> with_view_undone(Id operand, const Node& view) {
    Extents shape = net_[operand].shape;
    shape.insert(shape.begin(), view.rank() - shape.size(), 1);
    if (view.op == Op::permute)
      return net_.permuted(net_.reshaped(operand, shape), inverse_of(view.numbers));
    const Place dense{0, 0, shape, strides_of(dense_axes(shape)), net_[operand].dtype};
    const auto undone = dense.broadcast_to(view.shape).reshaped(net_[view.inputs.front()].shape);
    if (!undone) return std::nullopt;
    shape = undone->shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (undone->strides[axis] == 0) shape[axis] = 1;
    }
    return net_.reshaped(operand, shape);
  }

  /// A number, or a constant that varies only along the host's channels.
  bool is_by_channel(const Term& term, const Node& host) const {
    if (term.value < 0) return term.is_number() && std::isfinite(term.number);
    const Node& node = net_[term.value];
    const std::size_t from_end = host.rank() - host.channel_axis();
    const int64_t channels = from_end <= node.rank() ? node.shape[node.rank() - from_end] : 1;
    return node.is_constant && count_of(node.shape) == channels;
  }

  /// Moves the first thing that happens to acc into the weights and the bias, if it is a scale or a
  /// shift.
  bool fold_innermost(Node& host, Term& rest) {
    Term* const call = rest.count_of(Term::kAcc) == 1 ? parent_of_acc(rest) : nullptr;
    const std::optional<std::size_t> filter_axis = filter_axis_of(host);
    if (call == nullptr || !filter_axis ||
        !std::ranges::all_of(host.inputs | std::views::drop(1),
                             [&](Id id) { return net_[id].is_constant; }))
      return false;
    const std::string_view symbol = call->function->name;
    if (symbol != "*" && symbol != "+") return false;
    const Term other = call->arguments[call->arguments[0].is_acc() ? 1 : 0];
    const int64_t channels = host.shape[host.channel_axis()];
    if (!is_by_channel(other, host)) return false;
    const bool has_each = other.value >= 0 && count_of(net_[other.value].shape) == channels;
    if (symbol == "+" && !host.has_bias() && !has_each) return false;
    const auto along = [&](std::size_t axis, std::size_t rank) {
      if (other.value < 0) return Term{.number = other.number};
      Extents shape(rank, 1);
      shape[axis] = count_of(net_[other.value].shape);
      return Term::of(net_.reshaped(other.value, shape));
    };
    const DType dtype = net_[host.inputs[1]].dtype;
    const auto change = [&](Id& id, std::size_t axis) {
      const Term changed = Term::call(symbol, Term::of(id), along(axis, net_[id].rank()));
      id = net_.computed(net_[id].name, changed, dtype);
    };
    if (symbol == "*") change(host.inputs[1], *filter_axis);
    if (host.has_bias()) {
      change(host.inputs[2], 0);
    } else if (symbol == "+") {
      host.inputs.push_back(net_.computed(host.name, along(0, 1), dtype));
    }
    *call = Term::acc();
    return true;
  }

  bool is_for_cuda_;
  Network net_;
  std::vector<int> readers_;  // Of the new values.
};

}  // namespace

Network with_elementwise_fused(const Network& network, bool is_for_cuda) {
  return Fuser(is_for_cuda).run(network);
}

}  // namespace shapejit::graph
