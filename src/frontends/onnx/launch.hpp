#pragma once

#include <deque>

#include "jit/nvrtc/graph.hpp"
#include "src/frontends/onnx/engine.hpp"
#include "src/frontends/onnx/writer.hpp"

namespace shapejit::onnx {

/// A region, for inputs of one shape.
class Launch {
 public:
  struct Output {
    Shape shape;
    std::optional<Bytes> known;  ///< Or else it is the graph's next.
  };

  /// `graph` is absent if the host knows every output. `positions` has that of each of its sources
  /// among the region's inputs.
  Launch(const Engine& engine, std::optional<CompiledGraph> graph,
         const std::vector<Writer::Input>& inputs,
         const std::map<const Value*, std::size_t>& positions, std::vector<Output> outputs);

  void run(Ort::KernelContext context, Engine::Call& call) const;

  /// Of the tensors that the host has worked out for it.
  std::size_t known_bytes() const;

 private:
  struct Input {
    std::optional<std::size_t> position;  ///< Or else it lies among the known inputs.
    std::size_t offset;
  };
  struct Replay {
    std::vector<const void*> pointers;
    cuda::Enqueue launch{};
  };

  /// Launching a CUDA graph costs less than two kernels do. So pointers that come again get one.
  cuda::Enqueue replay_for(const std::vector<const void*>& pointers,
                           const cuda::Enqueue& enqueue) const;

  const Engine& engine_;
  std::optional<CompiledGraph> graph_;
  std::vector<Input> inputs_;
  Buffer known_inputs_;
  std::vector<Output> outputs_;
  mutable std::mutex mutex_;
  mutable std::deque<Replay> replays_;
};

}  // namespace shapejit::onnx
