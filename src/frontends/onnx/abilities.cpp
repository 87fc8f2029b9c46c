#include "src/frontends/onnx/abilities.hpp"

#include "src/core/tensors.hpp"
#include "src/frontends/onnx/operators/operator.hpp"

namespace shapejit::onnx {
namespace {

using Work = Operator::Work;

bool reads_only_a_shape(const Node& node) {
  return node.op == "Shape" || node.op == "Size";
}

/// Its parameters, or else its operands.
std::vector<const Value*> inputs_of(const Node& node, bool are_parameters) {
  std::vector<const Value*> values;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const bool is_parameter = std::ranges::count(operator_of(node)->parameters, i) > 0;
    if (node.has_input(i) && is_parameter == are_parameters) values.push_back(node.inputs[i]);
  }
  return values;
}

std::vector<const Value*> operands_and_results(const Node& node) {
  std::vector<const Value*> values = inputs_of(node, false);
  std::ranges::copy_if(node.outputs, std::back_inserter(values), std::identity());
  return values;
}

void check_form(const Node& node) {
  const Operator* row = operator_of(node);
  leave_unless(row != nullptr, "shapejit does not have this operator");
  const std::vector<std::string_view> attributes = split(row->attributes, " ");
  for (const auto& [name, value] : node.attributes) {
    leave_unless(std::ranges::count(attributes, name) > 0 && value.index() != 0,
                 "it has the attribute " + name);
  }
  for (std::size_t i = row->most_outputs; i < node.outputs.size(); ++i)
    leave_unless(node.outputs[i] == nullptr, "it has further outputs");
  leave_unless(!node.outputs.empty() && node.outputs[0] != nullptr, "it has no result");
  for (const Value* parameter : inputs_of(node, true))
    leave_unless(is_listed(parameter->type), "a parameter has a type that shapejit lacks");
}

/// Whether the node's kernel can have this value of indices.
bool serves_indices(const Node& node, const Value& value, bool is_for_cuda) {
  if (operator_of(node)->takes == Operator::Takes::checked) return true;
  const Node* maker = value.producer;
  if (maker != nullptr && maker->op == "MatMulInteger" &&
      why_no_kernel(*maker, is_for_cuda).empty())
    return true;
  // A mask of integers would otherwise go to the host and back, and the GPU would wait for it.
  const bool reshapes = operator_of(node)->takes == Operator::Takes::only_reshapes;
  return is_for_cuda && !value.constant && (reshapes || (node.op == "Cast" && maker != &node));
}

void check_kernel(const Node& node, bool is_for_cuda) {
  check_form(node);
  const Operator& row = *operator_of(node);
  leave_unless(row.work != Work::only_on_host, "its operands do not follow from shapes");
  for (const Value* value : operands_and_results(node)) {
    const Type type = value->type;
    leave_unless(is_listed(type) && type != Type::f64, "it has a type that shapejit lacks");
    leave_unless(is_for_cuda || (type != Type::f16 && type != Type::bf16), "halves need a GPU");
    leave_unless(row.takes != Operator::Takes::floats || is_float(type), "it is not of floats");
    leave_unless(!is_index(type) || serves_indices(node, *value, is_for_cuda),
                 "it has integers that do not follow from shapes");
    leave_unless(value->shape.size() <= kMostTensorAxes, "it has more than 8 axes");
  }
  leave_unless(
      !is_for_cuda || node.op != "com.microsoft.MatMulNBits" || node.input(0).type != Type::f32,
      "on a GPU its x must be halves");
  if (row.check) row.check(node);
}

template <class Check>
std::string refusal_of(const Check& check) {
  try {
    check();
    return {};
  } catch (const Refusal& refusal) {
    return refusal.what();
  }
}

bool may_run_on_host(const Node& node) {
  constexpr int64_t kMostElements = 1 << 16;
  if (!refusal_of([&] { check_form(node); }).empty() || node.integer("block_size", 0) != 0)
    return false;
  if (reads_only_a_shape(node)) return node.input(0).type != Type::none;
  const auto suits = [&](const Value* value) {
    // Larger floats are a network's data.
    const bool is_data = is_float(value->type) && value->shape.size() > 1 && node.op != "Cast";
    // The host hands a comparison of indices to a kernel.
    const bool compares_indices =
        value->producer == &node && node.op != "ConstantOfShape" && is_index(node.input(0).type);
    const bool is_mask = value->is_mask() && !compares_indices;
    return is_listed(value->type) && !has_8_bits(value->type) && !is_data && !is_mask &&
           (!value->constant || count_of(value->shape) <= kMostElements);
  };
  const Work work = operator_of(node)->work;
  return (work == Work::also_on_host || work == Work::only_on_host) &&
         std::ranges::all_of(operands_and_results(node), suits);
}

}  // namespace

std::string why_no_kernel(const Node& node, bool is_for_cuda) {
  return refusal_of([&] { check_kernel(node, is_for_cuda); });
}

std::vector<const Value*> values_needed_by(const Node& node, bool is_on_host) {
  std::vector<const Value*> values = inputs_of(node, true);
  if (is_on_host && !reads_only_a_shape(node))
    std::ranges::copy(inputs_of(node, false), std::back_inserter(values));
  return values;
}

std::vector<bool> nodes_on_host(const Model& model) {
  std::vector<bool> is_on_host;
  const auto is_known = [&](const Value* value) {
    return value->constant || (value->producer != nullptr && is_on_host.at(value->producer->index));
  };
  for (const Node& node : model.nodes) {
    is_on_host.push_back(
        may_run_on_host(node) &&
        (reads_only_a_shape(node) || std::ranges::all_of(inputs_of(node, false), is_known)));
  }
  return is_on_host;
}

}  // namespace shapejit::onnx
