#include "shapejit/buffer.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <new>

#include "jit/nvrtc/device.hpp"
#include "shapejit/error.hpp"
#include "src/core/machine.hpp"

namespace shapejit {
namespace {

std::shared_ptr<void> allocate_on_host(std::size_t bytes) {
  // Kernels stream through packed weights and scratch; huge pages spare them most TLB misses.
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  constexpr std::size_t kCacheLine = 64;
  const bool huge = bytes >= kHugePage / 2;
  const std::size_t alignment = huge ? kHugePage : kCacheLine;
  const std::size_t rounded = (bytes + alignment - 1) / alignment * alignment;
  void* memory = rounded >= bytes ? std::aligned_alloc(alignment, rounded) : nullptr;
  if (memory == nullptr) throw std::bad_alloc();
  if (huge) madvise(memory, rounded, MADV_HUGEPAGE);
  return {memory, std::free};
}

void copy(int device, void* to, const void* from, std::size_t bytes, void* stream) {
  if (bytes == 0) return;
  if (to == nullptr || from == nullptr) throw InvalidArgument("host", "is null");
  if (device >= 0) {
    cuda::copy(device, to, from, bytes, stream);
  } else {
    std::memcpy(to, from, bytes);
  }
}

}  // namespace

Buffer::Buffer(const Target& target, std::size_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  if (!target.is_cuda()) {
    memory_ = allocate_on_host(bytes);
    return;
  }
  Machine machine(target);
  machine.locate();
  machine.check_present();
  device_ = machine.device;
  memory_ = cuda::allocate(device_, bytes);
}

void Buffer::upload(const void* host, void* stream) const {
  copy(device_, data(), host, size_, stream);
}

void Buffer::download(void* host, void* stream) const {
  copy(device_, host, data(), size_, stream);
}

}  // namespace shapejit
