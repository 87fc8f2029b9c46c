#pragma once

#include <list>
#include <mutex>

#include "shapejit/graph.hpp"
#include "src/frontends/onnx/gpu.hpp"

namespace shapejit::onnx {

/// What the regions of one session share.
class Engine {
 public:
  /// While one lives, this thread's kernels run on the pool of the call's session.
  class Call {
   public:
    Call(Engine& engine, OrtKernelContext* context);
    ~Call();
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;

    /// It is this call's alone.
    const Buffer& workspace(std::size_t bytes);
    /// The data of an input. ONNX Runtime leaves what its own nodes compute on the host, even for a
    /// provider on a GPU, and then this is a copy.
    const void* on_target(Ort::ConstValue input);

   private:
    Engine& engine_;
    std::list<cuda::BorrowedMemory> copies_;
    Buffer workspace_;
  };

  /// `its_gpu` is null for the CPU.
  Engine(const Gpu* its_gpu, int threads);

  /// Between any two of the host's memory and the target's. It waits.
  void copy(void* to, const void* from, std::size_t bytes) const;

  const Gpu* gpu;
  Target target;
  Runtime runtime;

 private:
  std::mutex mutex_;
  std::vector<Buffer> idle_workspaces_;
};

}  // namespace shapejit::onnx
