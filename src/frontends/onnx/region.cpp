#include "src/frontends/onnx/region.hpp"

#include <cstring>

#include "src/frontends/onnx/abilities.hpp"
#include "src/frontends/onnx/operators/operator.hpp"

namespace shapejit::onnx {
namespace {

constexpr std::size_t kMostLaunches = 256;
constexpr std::size_t kMostKnownBytes = 128 << 20;

std::string signature_of(const std::vector<Tensor>& inputs) {
  std::string signature;
  const auto add = [&](const auto& list) {
    const std::size_t count = list.size();
    signature.append(reinterpret_cast<const char*>(&count), sizeof(count));
    signature.append(reinterpret_cast<const char*>(list.data()), count * sizeof(list[0]));
  };
  for (const Tensor& input : inputs) {
    add(input.shape);
    if (input.known) add(encoded(input.type, *input.known));
  }
  return signature;
}

void write(const Node& node, Tensors& tensors, Writer& writer) {
  for (const Value* input : node.inputs) {
    if (input != nullptr && input->constant)
      tensors[input->index] = {.type = input->type, .shape = input->shape, .source = input};
  }
  try {
    Tensors results = operator_of(node)->write({node, tensors, writer});
    for (std::size_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i) {
      if (node.outputs[i] != nullptr) tensors[node.outputs[i]->index] = std::move(results[i]);
    }
  } catch (const std::exception& error) {
    throw InvalidArgument("", error.what(), fmt::format("{} {}", node.op, node.name));
  }
}

}  // namespace

Region::Region(Engine& engine, Ort::ConstGraph graph, Ort::ConstNode fused)
    : engine_(engine),
      model_(graph),
      is_on_host_(nodes_on_host(model_)),
      graphs_(engine.runtime, engine.target,
              Weights([this](std::string_view name, void* values, std::size_t bytes) {
                std::memcpy(values, constants_.at(std::string(name))->constant.value().data(),
                            bytes);
              })) {
  for (const Ort::ConstValueInfo& input : fused.GetInputs())
    is_constant_.push_back(inputs_.emplace_back(&model_[input.GetName()])->constant.has_value());
  model_.keep_constants(inputs_);
  for (const Ort::ConstValueInfo& output : fused.GetOutputs())
    outputs_.push_back(&model_[output.GetName()]);
  // What has no kernel was taken because it follows from shapes, perhaps those of another region.
  for (const Node& node : model_.nodes) {
    if (!why_no_kernel(node, engine.target.is_cuda()).empty()) is_on_host_[node.index] = true;
    for (const Value* value : values_needed_by(node, is_on_host_[node.index])) demand(*value);
  }
}

void Region::demand(const Value& value) {
  if (value.constant || !demanded_.insert(&value).second || value.producer == nullptr) return;
  is_on_host_[value.producer->index] = true;
  for (const Value* input : values_needed_by(*value.producer, true)) demand(*input);
}

void Region::run(OrtKernelContext* context) {
  Engine::Call call(engine_, context);
  const std::vector<Tensor> inputs = inputs_in(Ort::KernelContext(context));
  const std::string signature = signature_of(inputs);
  SharedLaunch launch = find(signature);
  if (!launch) {
    const std::scoped_lock one_at_a_time(preparing_);
    if (launch = find(signature); !launch) {
      launch = prepare(Ort::KernelContext(context), inputs);
      keep(signature, launch);
    }
  }
  launch->run(Ort::KernelContext(context), call);
}

std::vector<Tensor> Region::inputs_in(Ort::KernelContext context) const {
  std::vector<Tensor> tensors;
  for (std::size_t position = 0; position < inputs_.size(); ++position) {
    const Value* input = inputs_[position];
    if (is_constant_[position]) continue;
    const Ort::ConstValue given = context.GetInput(position);
    Tensor& tensor =
        tensors.emplace_back(Tensor{.type = input->type,
                                    .shape = given.GetTensorTypeAndShapeInfo().GetShape(),
                                    .source = input});
    if (!demanded_.contains(input)) continue;
    Bytes bytes(given.GetTensorSizeInBytes());
    engine_.copy(bytes.data(), given.GetTensorRawData(), bytes.size());
    tensor.known = std::make_shared<const Numbers>(decoded(input->type, bytes));
  }
  return tensors;
}

Region::SharedLaunch Region::find(const std::string& signature) {
  const std::scoped_lock lock(finding_);
  const auto found = launches_.find(signature);
  return found != launches_.end() ? found->second : nullptr;
}

void Region::keep(const std::string& signature, const SharedLaunch& launch) {
  const std::scoped_lock lock(finding_);
  launches_[signatures_.emplace_back(signature)] = launch;
  known_bytes_ += launch->known_bytes();
  while (signatures_.size() > (known_bytes_ > kMostKnownBytes ? 1 : kMostLaunches)) {
    // Its kernels may still be queued.
    if (engine_.gpu != nullptr) engine_.gpu->wait();
    known_bytes_ -= launches_.extract(signatures_.front()).mapped()->known_bytes();
    signatures_.pop_front();
  }
}

Region::SharedLaunch Region::prepare(Ort::KernelContext context,
                                     const std::vector<Tensor>& inputs) {
  std::map<const Value*, std::size_t> positions;
  for (std::size_t position = 0; position < inputs_.size(); ++position) {
    positions[inputs_[position]] = position;
    if (is_constant_[position])
      model_.move_constant(*inputs_[position], bytes_in(context.GetInput(position)));
  }
  Tensors tensors(model_.values());
  for (const Tensor& input : inputs) tensors[input.source->index] = input;
  Writer writer;
  writer.is_for_cuda = engine_.target.is_cuda();
  for (const Node& node : model_.nodes) {
    writer.is_on_host = is_on_host_[node.index];
    writer.makes_mask = node.outputs[0]->is_mask();
    write(node, tensors, writer);
  }
  std::vector<Launch::Output> outputs;
  for (const Value* value : outputs_) {
    const Tensor& result = tensors.at(value->index);
    Launch::Output& output = outputs.emplace_back(Launch::Output{result.shape, {}});
    if (result.is_empty() || result.known) {
      output.known = encoded(result.type, result.is_empty() ? Numbers() : *result.known);
    } else {
      const std::string name = writer.name_of(result);
      writer.text += fmt::format("output {}\n", name);
    }
  }
  constants_.merge(writer.constants);
  std::optional<CompiledGraph> graph;
  if (!std::ranges::all_of(outputs, [](const auto& output) { return output.known.has_value(); }))
    graph = graphs_.of(Statements(writer.text));
  return std::make_shared<const Launch>(engine_, graph, writer.inputs, positions,
                                        std::move(outputs));
}

}  // namespace shapejit::onnx
