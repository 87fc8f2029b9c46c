#include "src/frontends/onnx/launch.hpp"

namespace shapejit::onnx {

Launch::Launch(const Engine& engine, std::optional<CompiledGraph> graph,
               const std::vector<Writer::Input>& inputs,
               const std::map<const Value*, std::size_t>& positions, std::vector<Output> outputs)
    : engine_(engine), graph_(std::move(graph)), outputs_(std::move(outputs)) {
  constexpr int64_t kAlignment = 64;
  Bytes known;
  for (const Writer::Input& input : inputs) {
    inputs_.push_back({std::nullopt, known.size()});
    if (input.source != nullptr) inputs_.back().position = positions.at(input.source);
    known.insert(known.end(), input.bytes.begin(), input.bytes.end());
    known.resize(round_up(std::ssize(known), kAlignment));
  }
  if (known.empty()) return;
  known_inputs_ = Buffer(engine.target, known.size());
  known_inputs_.upload(known.data());
}

void Launch::run(Ort::KernelContext context, Engine::Call& call) const {
  std::vector<void*> to;
  for (std::size_t position = 0; const Output& output : outputs_) {
    void* const place = context.GetOutput(position++, output.shape).GetTensorMutableRawData();
    if (output.known) {
      engine_.copy(place, output.known->data(), output.known->size());
    } else {
      to.push_back(place);
    }
  }
  if (!graph_) return;
  std::vector<const void*> from;
  for (const Input& input : inputs_) {
    from.push_back(input.position
                       ? call.on_target(context.GetInput(*input.position))
                       : static_cast<const std::byte*>(known_inputs_.data()) + input.offset);
  }
  const Buffer& workspace = call.workspace(graph_->workspace_size());
  const auto enqueue = [&](void* stream) {
    (*graph_)(from, to, {.workspace = workspace, .stream = stream});
  };
  if (engine_.gpu == nullptr) {
    enqueue(nullptr);
    return;
  }
  std::vector<const void*> pointers = from;
  pointers.insert(pointers.end(), to.begin(), to.end());
  pointers.push_back(workspace.data());
  replay_for(pointers, enqueue)(engine_.gpu->stream());
}

std::size_t Launch::known_bytes() const {
  std::size_t bytes = known_inputs_.size();
  for (const Output& output : outputs_) bytes += output.known ? output.known->size() : 0;
  return bytes;
}

cuda::Enqueue Launch::replay_for(const std::vector<const void*>& pointers,
                                 const cuda::Enqueue& enqueue) const {
  constexpr std::size_t kMostReplays = 8;
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(replays_, pointers, &Replay::pointers);
  if (found != replays_.end()) {
    if (!found->launch) found->launch = cuda::capture_graph(engine_.gpu->device(), enqueue);
    return found->launch;
  }
  replays_.push_front({pointers});
  if (replays_.size() > kMostReplays) replays_.pop_back();
  return enqueue;
}

}  // namespace shapejit::onnx
