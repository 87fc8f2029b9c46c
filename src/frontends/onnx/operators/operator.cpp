#include "src/frontends/onnx/operators/operator.hpp"

namespace shapejit::onnx {

Tensors Visit::all() const {
  Tensors tensors;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) tensors.push_back((*this)[i]);
  return tensors;
}

std::optional<Shape> Visit::list(const std::string& attribute, std::size_t position) const {
  if (node.attributes.contains(attribute)) return node.get<Shape>(attribute, {});
  return node.has_input(position) ? std::optional((*this)[position].integers()) : std::nullopt;
}

const Operator* operator_of(const Node& node) {
  static const auto by_name = [] {
    std::map<std::string_view, Operator> all;
    for (const auto family : {elementwise_operators, shape_operators, view_operators,
                              product_operators, low_bit_operators, window_operators,
                              resizing_operators, statistics_operators, quantizing_operators}) {
      for (const Operator& row : family()) all.emplace(row.name, row);
    }
    return all;
  }();
  const auto found = by_name.find(node.op);
  return found != by_name.end() ? &found->second : nullptr;
}

}  // namespace shapejit::onnx
