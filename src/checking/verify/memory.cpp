#include "src/checking/verify/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <string>

#include "jit/nvrtc/device.hpp"
#include "shapejit/buffer.hpp"
#include "shapejit/error.hpp"

namespace shapejit::verify {
namespace {

std::shared_ptr<std::span<std::byte>> map_guarded(std::size_t bytes) {
  constexpr std::size_t kPage = 4096;
  const std::size_t size = (bytes / kPage + 1) * kPage;
  void* mapping = mmap(nullptr, size + 2 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  std::shared_ptr<std::span<std::byte>> memory(
      new std::span(static_cast<std::byte*>(mapping) + kPage, size),
      [=](std::span<std::byte>* span) {
        delete span;
        munmap(mapping, size + 2 * kPage);
      });
  if (mprotect(memory->data(), size, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  return memory;
}

}  // namespace

int device_of(const Target& target) {
  if (!target.is_cuda()) return -1;
  const auto& devices = cuda::devices();
  if (target.name() == "cuda") return cuda::current_device();
  for (int device = 0; device < std::ssize(devices); ++device) {
    if (target.name() == "cuda:" + std::to_string(device) ||
        target.name() == "cuda:sm_" + std::to_string(devices[device].sm)) {
      return device;
    }
  }
  throw TargetUnavailable("target", "no GPU of this machine is " + target.name());
}

Memory::Memory(const Target& target, std::size_t bytes, Guard guard, std::size_t origin,
               std::size_t alignment)
    : origin_(origin), device_(device_of(target)) {
  if (bytes == 0) return;
  std::span<std::byte> room;
  if (guard == Guard::none) {
    const auto buffer = std::make_shared<Buffer>(target, bytes + alignment);
    room = {static_cast<std::byte*>(buffer->data()), buffer->size()};
    owner_ = buffer;
  } else {
    const auto mapping = device_ >= 0 ? cuda::allocate_guarded(device_, bytes + alignment)
                                      : map_guarded(bytes + alignment);
    room = *mapping;
    owner_ = mapping;
  }
  const std::size_t last = room.size() - bytes;
  const auto address = reinterpret_cast<std::uintptr_t>(room.data()) + origin;
  bytes_ = room.subspan(
      guard == Guard::after ? last - (address + last) % alignment : -address % alignment, bytes);
}

void Memory::copy(void* to, const void* from) const {
  if (bytes_.empty()) return;
  if (device_ >= 0) {
    cuda::copy(device_, to, from, bytes_.size(), nullptr);
  } else {
    std::memcpy(to, from, bytes_.size());
  }
}

void Memory::write(std::span<const std::byte> host) const {
  copy(bytes_.data(), host.data());
}

void Memory::read(std::span<std::byte> host) const {
  copy(host.data(), bytes_.data());
}

Memory Memory::on_host(Guard guard) const {
  Memory host(Target(), bytes_.size(), guard, origin_);
  read(host.bytes_);
  return host;
}

}  // namespace shapejit::verify
