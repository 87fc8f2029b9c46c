// Squeeze-and-excite ends by multiplying an image by a gate for each of its channels, which as a
// kernel of its own is a pass over memory and a launch.
#include <algorithm>
#include <cstdlib>

#include "src/graph/rewrites.hpp"

namespace shapejit::graph {
namespace {

int64_t knob(const char* name, int64_t fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atoll(text) : fallback;
}

/// Null unless it is a convolution that is a plain product of its pixels.
const Conv2d* as_pointwise(const Node& node) {
  const auto* conv = node.op == Op::conv2d ? node.problem.value().as<Conv2d>() : nullptr;
  const bool is_plain = conv != nullptr && conv->groups == 1 && !conv->per_sample &&
                        conv->kernel.h * conv->kernel.w == 1 && conv->stride.h * conv->stride.w == 1 &&
                        node.shape[2] == conv->x.h && node.shape[3] == conv->x.w;
  return is_plain ? conv : nullptr;
}

int64_t pixels_of(const Node& node) {
  return node.shape[2] * node.shape[3];
}

class GateFuser {
 public:
  GateFuser(const Network& old, bool is_for_cuda)
      : old_(old), readers_(old.readers()), is_for_cuda_(is_for_cuda) {}

  Network run() {
    for (const Node& node : old_.nodes) {
      std::optional<Id> id = with_gate_in_filters(node);
      if (const std::optional<Id> gate = gate_of(node); gate && !id)
        id = in_gates_kernel(renumbered(node), new_ids_[*gate]);
      new_ids_.push_back(id ? *id : net_.add(renumbered(node)));
    }
    for (const Id id : old_.outputs) net_.outputs.push_back(new_ids_[id]);
    return net_.needed_for(net_.outputs, true);
  }

 private:
  Node renumbered(const Node& node) const {
    return node.renumbered([&](Id id) { return new_ids_[id]; });
  }

  /// An operand of an elementwise node that a small product makes for it alone.
  std::optional<Id> gate_of(const Node& node) const {
    if (node.op != Op::elementwise || node.rank() != 4) return std::nullopt;
    for (const Id id : node.epilogue.values()) {
      const Node& gate = old_[id];
      const bool has_one_type = std::ranges::all_of(
          node.epilogue.values(), [&](Id other) { return old_[other].dtype == node.dtype; });
      if (readers_[id] == 1 && as_pointwise(gate) != nullptr && has_one_type && !gate.is_cast &&
          gate.shape == Extents{node.shape[0], node.shape[1], 1, 1})
        return id;
    }
    return std::nullopt;
  }

  /// On a GPU a launch takes longer than computing the gate again for each of a few pixels.
  std::optional<Id> in_gates_kernel(const Node& node, Id gate) {
    Node whole = net_[gate];
    const Term joined = node.epilogue.with(gate, whole.epilogue);
    if (!is_for_cuda_ || count_of(node.shape) > knob("SPREAD", 1 << 19) || !joined.fits())
      return std::nullopt;
    Conv2d conv = *as_pointwise(whole);
    std::tie(conv.x.h, conv.x.w) = std::tie(node.shape[2], node.shape[3]);
    whole.inputs[0] = net_.expanded(whole.inputs[0], {conv.x.n, conv.x.c, conv.x.h, conv.x.w});
    whole.name += "+" + node.name;
    whole.shape = node.shape;
    whole.is_cast = node.is_cast;
    whole.epilogue = joined;
    whole.problem = conv;
    return net_.add(whole);
  }

  /// The 1x1 convolution that follows has far fewer filters than pixels, so the gate scales those.
  std::optional<Id> with_gate_in_filters(const Node& layer) {
    if (as_pointwise(layer) == nullptr || readers_[layer.inputs[0]] != 1 ||
        layer.epilogue.count_of(layer.inputs[0]) > 0 ||
        pixels_of(layer) < knob("RATIO", 8) * layer.shape[1])
      return std::nullopt;
    const Node& gated = old_[layer.inputs[0]];
    const std::optional<Id> gate = gate_of(gated);
    const std::vector<Id> factors = gated.epilogue.values();
    if (!gate || factors.size() != 2 || gated.epilogue.calls() != 1 ||
        gated.epilogue.function->name != "*")
      return std::nullopt;
    // Any other gate might take the filters out of their type's range.
    const expression::Function* last = old_[*gate].epilogue.function;
    const Id image = factors[0] == *gate ? factors[1] : factors[0];
    if (last == nullptr || !last->name.ends_with("sigmoid") || old_[image].shape != gated.shape)
      return std::nullopt;

    Node node = renumbered(layer);
    Conv2d conv = *as_pointwise(layer);
    conv.per_sample = true;
    node.inputs[0] = new_ids_[image];
    node.inputs[1] = scaled(node.inputs[1], new_ids_[*gate], gated.name);
    node.problem = conv;
    return net_.add(node);
  }

  /// The filters of each image, as NxKxCx1.
  Id scaled(Id filters, Id gate, const std::string& name) {
    const int64_t n = net_[gate].shape[0];
    const int64_t c = net_[gate].shape[1];
    const int64_t k = net_[filters].shape[0];
    const DType dtype = net_[gate].dtype;
    const Id matrix = net_.reshaped(filters, {1, k, c, 1});
    const auto times = [](Id left, Id right) { return Term::call("*", Term::of(left), Term::of(right)); };
    // To the gate's kernel they are an image with a pixel for each filter.
    const Extents swapped = {0, 2, 1, 3};
    const Node image{name, Op::elementwise, {n, c, k, 1}, dtype, {}, times(net_.permuted(matrix, swapped), gate)};
    if (const std::optional<Id> fused = in_gates_kernel(image, gate)) return net_.permuted(*fused, swapped);
    return net_.computed(name, times(matrix, net_.reshaped(gate, {n, 1, c, 1})), dtype);
  }

  const Network& old_;
  std::vector<int> readers_;
  bool is_for_cuda_;
  std::vector<Id> new_ids_;
  Network net_;
};

}  // namespace

Network with_gates_fused(const Network& network, bool is_for_cuda) {
  return GateFuser(network, is_for_cuda).run();
}

}  // namespace shapejit::graph
