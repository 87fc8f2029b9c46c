#pragma once

#include <cstddef>
#include <memory>

#include "shapejit/export.hpp"
#include "shapejit/target.hpp"

namespace shapejit {

/// Uninitialized memory of a target, aligned to 64 bytes. Copies share it. Operands may be any
/// memory; this class spares a program that has no allocator of its own the CUDA headers.
class SHAPEJIT_API Buffer {
 public:
  Buffer() = default;
  Buffer(const Target& target, std::size_t bytes);

  void* data() const noexcept { return memory_.get(); }
  std::size_t size() const noexcept { return size_; }

  /// Copy size() bytes from or to host memory, after the earlier work on `stream`, and wait.
  void upload(const void* host, void* stream = nullptr) const;
  void download(void* host, void* stream = nullptr) const;

 private:
  friend class Kernel;
  std::shared_ptr<void> memory_;
  std::size_t size_ = 0;
  int device_ = -1;
};

}  // namespace shapejit
