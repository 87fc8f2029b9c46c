#include "src/frontends/onnx/engine.hpp"

#include <fmt/core.h>

#include <cstring>

namespace shapejit::onnx {
namespace {

thread_local OrtKernelContext* current_call = nullptr;

/// A second pool would spin against ONNX Runtime's.
class SessionPool final : public Executor {
 public:
  explicit SessionPool(int threads) : threads_(threads) {}

  int threads() const override { return threads_; }
  void run(int count, Task task, const void* context) override {
    auto work = [&](std::size_t index) { task(context, static_cast<int>(index)); };
    const auto call = [](void* own, std::size_t index) {
      (*static_cast<decltype(work)*>(own))(index);
    };
    Ort::KernelContext(current_call).ParallelFor(call, count, 0, &work);
  }

 private:
  int threads_;
};

}  // namespace

Engine::Call::Call(Engine& engine, OrtKernelContext* context) : engine_(engine) {
  current_call = context;
  const std::scoped_lock lock(engine_.mutex_);
  if (engine_.idle_workspaces_.empty()) return;
  workspace_ = std::move(engine_.idle_workspaces_.back());
  engine_.idle_workspaces_.pop_back();
}

/// On a GPU the next user's kernels follow ours on the one stream.
Engine::Call::~Call() {
  current_call = nullptr;
  const std::scoped_lock lock(engine_.mutex_);
  engine_.idle_workspaces_.push_back(std::move(workspace_));
}

const Buffer& Engine::Call::workspace(std::size_t bytes) {
  if (bytes <= workspace_.size()) return workspace_;
  if (engine_.gpu != nullptr) engine_.gpu->wait();
  // Lengths that keep growing allocate only now and then.
  const std::size_t wanted = std::max(bytes, std::exchange(workspace_, {}).size() * 3 / 2);
  workspace_ = Buffer(engine_.target, wanted);
  return workspace_;
}

const void* Engine::Call::on_target(Ort::ConstValue input) {
  const Gpu* own = engine_.gpu;
  if (own == nullptr || input.GetTensorMemoryInfo().GetDeviceType() != OrtMemoryInfoDeviceType_CPU)
    return input.GetTensorRawData();
  const std::size_t bytes = input.GetTensorSizeInBytes();
  void* const copy = copies_.emplace_back(own->device(), bytes, own->stream()).data();
  own->copy(copy, input.GetTensorRawData(), bytes);
  return copy;
}

Engine::Engine(const Gpu* its_gpu, int threads)
    : gpu(its_gpu),
      target(gpu != nullptr ? gpu->target() : "cpu"),
      runtime({.executor = std::make_shared<SessionPool>(threads)}) {}

void Engine::copy(void* to, const void* from, std::size_t bytes) const {
  if (bytes == 0) return;
  if (gpu != nullptr) {
    gpu->copy(to, from, bytes);
  } else {
    std::memcpy(to, from, bytes);
  }
}

}  // namespace shapejit::onnx
