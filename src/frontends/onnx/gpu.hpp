// A GPU as ONNX Runtime sees it. All of its kernels, copies and allocations are in the order of one
// stream, so none needs an event.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "jit/nvrtc/borrowed_memory.hpp"
#include "src/frontends/onnx/ort.hpp"

namespace shapejit::onnx {

constexpr std::uint32_t kNvidia = 0x10DE;

class Gpu : public OrtAllocator {
 public:
  explicit Gpu(int device);

  int device() const { return device_; }
  std::string target() const { return "cuda:" + std::to_string(device_); }
  const OrtMemoryInfo* memory_info() const { return memory_info_; }
  /// Made at the first use, so that a session on the CPU starts no context.
  void* stream() const;
  void wait() const;
  void copy(void* to, const void* from, std::size_t bytes) const;

 private:
  void* allocate(std::size_t bytes) noexcept;
  void release(void* address) noexcept;

  int device_;
  Ort::MemoryInfo memory_info_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<void> stream_;
  std::unordered_map<void*, std::unique_ptr<cuda::BorrowedMemory>> allocations_;
};

using Gpus = std::vector<std::unique_ptr<Gpu>>;

/// None if there is no driver.
Gpus all_gpus();

/// Between the host and these GPUs. ONNX Runtime releases it.
OrtDataTransferImpl* make_transfer(const Gpus& gpus);

}  // namespace shapejit::onnx
