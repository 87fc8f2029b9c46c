#include "jit/nvrtc/graph.hpp"

#include <memory>

#include "jit/nvrtc/driver.hpp"

namespace shapejit::cuda {
namespace {

struct TimedGraph {
  TimedGraph(int on_device, const Enqueue& enqueue)
      : device(on_device), launch(capture_graph(device, enqueue)) {}

  std::shared_ptr<CUevent_st> make_event() const {
    const SetupScope scope(device);
    CUevent event = nullptr;
    SHAPEJIT_CU(cuEventCreate, &event, CU_EVENT_DEFAULT);
    return {event, [own = device](CUevent done) {
              release_quietly(own, [&](const Driver& api) { api.cuEventDestroy(done); });
            }};
  }

  double replay() const {
    const SetupScope scope(device);
    // The untimed replay keeps the GPU busy while the host queues the timed one.
    auto* const queue = static_cast<CUstream>(stream.get());
    for (CUevent event : {start.get(), stop.get()}) {
      launch(queue);
      SHAPEJIT_CU(cuEventRecord, event, queue);
    }
    SHAPEJIT_CU(cuStreamSynchronize, queue);
    float milliseconds = 0;
    SHAPEJIT_CU(cuEventElapsedTime, &milliseconds, start.get(), stop.get());
    return milliseconds * 1e-3;
  }

  int device;
  Enqueue launch;
  std::shared_ptr<void> stream = make_stream(device);
  std::shared_ptr<CUevent_st> start = make_event(), stop = make_event();
};

}  // namespace

std::shared_ptr<void> make_stream(int device) {
  const SetupScope scope(device);
  CUstream stream = nullptr;
  SHAPEJIT_CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return {stream, [device](CUstream done) {
            release_quietly(device, [&](const Driver& api) { api.cuStreamDestroy(done); });
          }};
}

Enqueue capture_graph(int device, const Enqueue& enqueue) {
  const std::shared_ptr<void> own = make_stream(device);
  auto* const stream = static_cast<CUstream>(own.get());
  const ContextScope scope(device);
  CUgraph graph = nullptr;
  const std::unique_ptr<CUgraph, void (*)(CUgraph*)> owner(&graph, [](CUgraph* done) {
    if (*done != nullptr) driver().cuGraphDestroy(*done);
  });
  SHAPEJIT_CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  try {
    enqueue(stream);
  } catch (...) {
    driver().cuStreamEndCapture(stream, &graph);
    throw;
  }
  SHAPEJIT_CU(cuStreamEndCapture, stream, &graph);
  CUgraphExec made = nullptr;
  SHAPEJIT_CU(cuGraphInstantiateWithFlags, &made, graph, 0);
  const std::shared_ptr<CUgraphExec_st> executable(made, [device](CUgraphExec done) {
    release_quietly(device, [&](const Driver& api) { api.cuGraphExecDestroy(done); });
  });
  return [device, executable](void* queue) {
    const ContextScope launching(device);
    SHAPEJIT_CU(cuGraphLaunch, executable.get(), static_cast<CUstream>(queue));
  };
}

std::function<double()> capture_timed_graph(int device, const Enqueue& enqueue) {
  return [graph = std::make_shared<TimedGraph>(device, enqueue)] { return graph->replay(); };
}

}  // namespace shapejit::cuda
