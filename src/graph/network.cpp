#include "src/graph/network.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace shapejit::graph {

bool Node::is_weight_gradient() const {
  return op == Op::conv && problem.value().as<Conv>()->pass == ConvPass::backward_weights;
}

bool Node::takes_epilogue() const {
  return problem.has_value() && op != Op::attention && !is_weight_gradient();
}

std::vector<Id> Node::reads() const {
  std::vector<Id> ids = epilogue.values();
  ids.insert(ids.end(), inputs.begin(), inputs.end());
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  return ids;
}

Node Node::renumbered(const std::function<Id(Id)>& new_id) const {
  Node node = *this;
  for (Id& input : node.inputs) input = new_id(input);
  node.epilogue = epilogue.mapped([&](Id id) { return Term::of(id < 0 ? id : new_id(id)); });
  return node;
}

Id Network::add(Node node) {
  const bool cpu_has_kernel = !node.is_product() && node.op != Op::attention;
  node.is_constant =
      node.op != Op::input && cpu_has_kernel && !node.stays_view &&
      std::ranges::all_of(node.reads(), [&](Id id) { return nodes[id].is_constant; });
  nodes.push_back(std::move(node));
  return size() - 1;
}

Id Network::reshaped(Id id, const Extents& shape) {
  if (shape == nodes[id].shape) return id;
  if (nodes[id].op == Op::reshape) return reshaped(nodes[id].inputs.front(), shape);
  return add({nodes[id].name, Op::reshape, shape, nodes[id].dtype, {id}});
}

Id Network::permuted(Id id, const Extents& permutation) {
  if (std::ranges::is_sorted(permutation)) return id;
  if (nodes[id].op == Op::permute)
    return permuted(nodes[id].inputs.front(), reordered(nodes[id].numbers, permutation));
  return add({.name = nodes[id].name,
              .op = Op::permute,
              .shape = reordered(nodes[id].shape, permutation),
              .dtype = nodes[id].dtype,
              .inputs = {id},
              .numbers = permutation});
}

Id Network::sliced(Id id, int64_t axis, int64_t start, int64_t count, int64_t step) {
  Extents shape = nodes[id].shape;
  if (std::exchange(shape[axis], count) == count) return id;
  return add({.name = nodes[id].name,
              .op = Op::slice,
              .shape = shape,
              .dtype = nodes[id].dtype,
              .inputs = {id},
              .numbers = {axis, start, step}});
}

Id Network::expanded(Id id, const Extents& shape) {
  if (shape == nodes[id].shape) return id;
  return add({.name = nodes[id].name,
              .op = Op::expand,
              .shape = shape,
              .dtype = nodes[id].dtype,
              .inputs = {id},
              .stays_view = true});
}

Id Network::concatenated(const std::vector<Id>& parts, int64_t axis) {
  const Node& first = nodes[parts.front()];
  Extents shape = first.shape;
  shape[axis] = 0;
  for (const Id part : parts) shape[axis] += nodes[part].shape[axis];
  check_size("x", shape);
  return add({.name = first.name,
              .op = Op::concat,
              .shape = shape,
              .dtype = first.dtype,
              .inputs = parts,
              .numbers = {axis}});
}

Id Network::computed(std::string name, const Term& term, DType dtype) {
  Extents shape;
  for (const Id id : term.values()) {
    const Extents& own = nodes[id].shape;
    if (own.size() > shape.size()) shape.insert(shape.begin(), own.size() - shape.size(), 1);
    for (std::size_t i = 0; i < own.size(); ++i) {
      int64_t& extent = shape[shape.size() - own.size() + i];
      require(own[i] == 1 || extent == 1 || own[i] == extent, "epilogue",
              "{} is {}, which does not broadcast against {}", nodes[id].name, shape_text(own),
              shape_text(shape));
      extent = std::max(extent, own[i]);
    }
    // It checks the type.
    static_cast<void>(Problem(Elementwise{.dtype = nodes[id].dtype, .out_dtype = dtype}));
  }
  check_size("epilogue", shape);
  return add({std::move(name), Op::elementwise, shape, dtype, {}, term});
}

std::vector<int> Network::readers() const {
  std::vector<int> counts(nodes.size());
  for (const Node& node : nodes) {
    for (const Id id : node.reads()) ++counts[id];
  }
  for (const Id id : outputs) counts[id] += 2;
  return counts;
}

Network Network::needed_for(const std::vector<Id>& wanted, bool keeps_inputs) const {
  std::vector<Id> pending = wanted;
  for (Id id = 0; keeps_inputs && id < size(); ++id) {
    if (nodes[id].op == Op::input) pending.push_back(id);
  }
  std::map<Id, Id> new_ids;
  while (!pending.empty()) {
    const Id id = pending.back();
    pending.pop_back();
    if (new_ids.emplace(id, 0).second)
      std::ranges::copy(nodes[id].reads(), std::back_inserter(pending));
  }
  Network part;
  const auto new_id = [&](Id id) { return new_ids.at(id); };
  for (const bool are_constant : {true, false}) {
    for (auto& [id, own] : new_ids) {
      if (nodes[id].is_constant == are_constant) own = part.add(nodes[id].renumbered(new_id));
    }
  }
  std::ranges::transform(wanted, std::back_inserter(part.outputs), new_id);
  return part;
}

int64_t count_of(const Extents& shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Extents reordered(const Extents& list, const Extents& permutation) {
  Extents result;
  for (const int64_t index : permutation) result.push_back(list[index]);
  return result;
}

Extents inverse_of(const Extents& permutation) {
  Extents inverse(permutation.size());
  for (int64_t i = 0; i < std::ssize(permutation); ++i) inverse[permutation[i]] = i;
  return inverse;
}

Extents axes_in_order(std::size_t rank) {
  Extents axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace shapejit::graph
