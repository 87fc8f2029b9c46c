#pragma once

#include <functional>
#include <memory>

namespace shapejit::cuda {

using Enqueue = std::function<void(void* stream)>;

/// One that does not wait for the default stream.
std::shared_ptr<void> make_stream(int device);

/// Captures what `enqueue` puts on a stream as a CUDA graph, which the result launches.
Enqueue capture_graph(int device, const Enqueue& enqueue);

/// Each call of this result replays the graph and returns its time in seconds, between two events.
std::function<double()> capture_timed_graph(int device, const Enqueue& enqueue);

}  // namespace shapejit::cuda
