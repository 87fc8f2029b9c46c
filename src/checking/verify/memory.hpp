#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "shapejit/target.hpp"

namespace shapejit::verify {

/// Where an unmapped page touches a block. Sanitizers cannot see into generated code; a fault can.
enum class Guard : std::uint8_t { none, before, after };

/// The index of the GPU that runs a target's kernels, or -1 for the CPU.
int device_of(const Target& target);

/// A block of a target's memory. Copies share it.
class Memory {
 public:
  Memory() = default;
  /// The byte at `origin` is aligned to `alignment`, which may leave a gap at the guard.
  Memory(const Target& target, std::size_t bytes, Guard guard, std::size_t origin = 0,
         std::size_t alignment = 1);

  /// The byte at `origin`; null if the block is empty.
  void* pointer() const { return bytes_.empty() ? nullptr : bytes_.data() + origin_; }
  void write(std::span<const std::byte> host) const;
  void read(std::span<std::byte> host) const;
  /// A copy in the CPU's memory.
  Memory on_host(Guard guard) const;

 private:
  void copy(void* to, const void* from) const;

  std::shared_ptr<void> owner_;
  std::span<std::byte> bytes_;
  std::size_t origin_ = 0;
  int device_ = -1;
};

}  // namespace shapejit::verify
