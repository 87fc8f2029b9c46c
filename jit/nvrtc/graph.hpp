#pragma once

#include <functional>

namespace shapejit::cuda {

/// Captures what `enqueue` puts on a stream as a CUDA graph. Each call of the result replays the
/// graph and returns its time in seconds, between two events.
std::function<double()> capture_timed_graph(int device,
                                            const std::function<void(void* stream)>& enqueue);

}  // namespace shapejit::cuda
