#include "src/frontends/onnx/model.hpp"

#include <ranges>
#include <unordered_set>

namespace shapejit::onnx {
namespace {

void check(const Ort::Status& status) {
  Ort::ThrowOnError(status);
}

template <class Kind>
Kind single(Ort::ConstOpAttr attribute) {
  Kind value{};
  check(attribute.GetValue(value));
  return value;
}

Node::Attribute value_of(Ort::ConstOpAttr attribute) {
  OrtOpAttrType kind = ORT_OP_ATTR_UNDEFINED;
  // It fails for some kinds that no operator of ours has.
  if (!Ort::Status(Ort::GetApi().OpAttr_GetType(attribute, &kind)).IsOK()) return {};
  if (kind == ORT_OP_ATTR_INT) return single<int64_t>(attribute);
  if (kind == ORT_OP_ATTR_FLOAT) return Number{single<float>(attribute)};
  if (kind == ORT_OP_ATTR_STRING) return single<std::string>(attribute);
  if (kind == ORT_OP_ATTR_INTS) {
    Shape list;
    check(attribute.GetValueArray(list));
    return list;
  }
  if (kind != ORT_OP_ATTR_TENSOR) return {};
  Ort::Value tensor(nullptr);
  check(attribute.GetTensorAttributeAsOrtValue(tensor));
  const auto info = tensor.GetTensorTypeAndShapeInfo();
  const auto type = static_cast<Type>(info.GetElementType());
  if (!is_listed(type) || info.GetElementCount() != 1) return {};
  return decoded(type, bytes_in(tensor)).front();
}

}  // namespace

const Value& Node::input(std::size_t position) const {
  require<InvalidArgument>(has_input(position), "", "its input {} is missing", position);
  return *inputs[position];
}

Model::Model(Ort::ConstGraph graph) {
  for (const Ort::ConstNode& given : graph.GetNodes()) {
    const std::string domain = given.GetDomain();
    Node& node = nodes.emplace_back(
        Node{nodes.size(), given.GetName(),
             (domain.empty() || domain == "ai.onnx" ? "" : domain + ".") + given.GetOperatorType(),
             given.GetSinceVersion()});
    if (node.name.empty()) node.name = fmt::format("{}_{}", node.op, node.index);
    node.has_provider = !given.GetEpName().empty();
    for (const Ort::ConstOpAttr& attribute : given.GetAttributes())
      node.attributes[attribute.GetName()] = value_of(attribute);
    // What its subgraphs read comes after its own inputs.
    for (const auto& list : {given.GetInputs(), given.GetImplicitInputs()}) {
      for (const Ort::ConstValueInfo& info : list) {
        Value* const input = add(info);
        node.inputs.push_back(input);
        if (input != nullptr) input->readers.push_back(&node);
      }
    }
    for (const Ort::ConstValueInfo& info : given.GetOutputs()) {
      Value* const output = add(info);
      node.outputs.push_back(output);
      if (output != nullptr) output->producer = &node;
    }
  }
  for (const Ort::ConstValueInfo& info : graph.GetOutputs()) add(info)->is_output = true;
}

Value* Model::add(Ort::ConstValueInfo info) {
  if (info == nullptr) return nullptr;
  const auto [place, is_new] = values_.insert({info.GetName(), {values_.size()}});
  Value& value = place->second;
  const OrtTypeInfo* described = nullptr;
  // It fails for a value whose type could not be inferred.
  if (!is_new || !Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(info, &described)).IsOK() ||
      described == nullptr || Ort::ConstTypeInfo(described).GetONNXType() != ONNX_TYPE_TENSOR)
    return &value;
  const auto tensor = Ort::ConstTypeInfo(described).GetTensorTypeAndShapeInfo();
  value.type = static_cast<Type>(tensor.GetElementType());
  value.shape = tensor.GetShape();
  // A fused node would get neither its values nor its shape.
  if (!is_listed(value.type) && info.IsConstantInitializer()) value.type = Type::none;
  if (is_listed(value.type) && info.IsConstantInitializer()) {
    Ort::ConstValue initializer(nullptr);
    check(info.GetInitializer(initializer));
    value.shape = initializer.GetTensorTypeAndShapeInfo().GetShape();
    value.constant = bytes_in(initializer);
  }
  return &value;
}

void Model::keep_constants(std::span<const Value* const> others) {
  const std::unordered_set<const Value*> left(others.begin(), others.end());
  for (Value& value : values_ | std::views::values) {
    if (value.constant && !left.contains(&value))
      value.constant = kept_.emplace_back(value.constant->begin(), value.constant->end());
  }
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): the value is this model's.
void Model::move_constant(const Value& value, std::span<const std::byte> bytes) {
  const_cast<Value&>(value).constant = bytes;
}

}  // namespace shapejit::onnx
