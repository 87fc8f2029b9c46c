// xbyak, with what every emitter needs: a pool of vector registers, constants, counted loops and
// addresses of any distance. Emitted functions follow the System V ABI.
#pragma once

#include <xbyak/xbyak.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "jit/listing.hpp"
#include "jit/x86/arena.hpp"
#include "jit/x86/isa.hpp"

namespace shapejit::x86 {

/// A register and a byte offset that is known while emitting, and so costs no instruction.
struct Pointer {
  Xbyak::Reg64 base;
  std::int64_t offset = 0;

  Pointer operator+(std::int64_t bytes) const { return {base, offset + bytes}; }
};

/// What a loop adds to a register at each turn.
struct Step {
  Xbyak::Reg64 base;
  std::int64_t bytes;
};

/// A full-width vector register, which goes back to the pool with this object.
class Vector : public Xbyak::Ymm {
 public:
  Vector() = default;
  Vector(const Xbyak::Ymm& name, std::uint32_t& pool) : Xbyak::Ymm(name), pool_(&pool) {}
  Vector(Vector&& other) noexcept : Xbyak::Ymm(other), pool_(std::exchange(other.pool_, nullptr)) {}
  Vector& operator=(Vector&& other) noexcept {
    std::swap<Xbyak::Ymm>(*this, other);
    std::swap(pool_, other.pool_);
    return *this;
  }
  ~Vector() {
    if (pool_ != nullptr) *pool_ |= 1U << getIdx();
  }

  /// False for one that is default-made or moved from.
  explicit operator bool() const { return pool_ != nullptr; }
  Xbyak::Xmm low128() const { return Xbyak::Xmm(getIdx()); }
  Xbyak::Ymm low256() const { return Xbyak::Ymm(getIdx()); }

 private:
  std::uint32_t* pool_ = nullptr;
};

/// Functions may use the argument registers and r9 freely. rax belongs to at() and advance(), k1 to
/// partial accesses, and the other registers to repeat().
class Assembler : public Xbyak::CodeGenerator {
 public:
  explicit Assembler(Isa isa);

  Isa isa() const { return isa_; }
  bool is_avx512() const { return isa_ == Isa::avx512; }
  int lanes() const { return lanes_of(isa_); }
  int vector_bytes() const { return static_cast<int>(isa_) / 8; }

  /// Emits `body` as a function, and returns its offset in the finished block.
  std::size_t function(const std::function<void()>& body);

  /// Moves all the functions to executable memory.
  CodeBlock finish(Listings* listings);

  Vector vector();
  Vector zeros();
  Vector copy_of(const Xbyak::Ymm& source);

  /// x86 displacements hold 32 bits; a longer one goes through rax, so use the result at once.
  Xbyak::RegExp address(const Pointer& pointer);
  Xbyak::Address at(const Pointer& pointer) { return ptr[address(pointer)]; }
  void advance(const Xbyak::Reg64& base, std::int64_t bytes);

  /// A memory operand with `value` in every lane.
  Xbyak::Address constant(float value);
  /// A memory operand whose first `count` lanes have all bits set, and the others none.
  Xbyak::Address leading_ones(int count);
  /// Sets k1 to the first `count` lanes.
  void mask_leading(int count);

  /// Runs `body` `count` times, then takes the steps back, leaving the registers as they were.
  void repeat(std::int64_t count, const std::vector<Step>& steps,
              const std::function<void()>& body);

  /// Covers `total` with parts of size `part` in a loop, and then the remainder. `body` gets the
  /// size of its part, and sees the registers advanced by one step for each part before it.
  void for_parts(std::int64_t total, std::int64_t part, const std::vector<Step>& steps,
                 const std::function<void(std::int64_t size)>& body);

  /// Runs `body` with `bytes` of aligned stack memory.
  void with_stack(int bytes, const std::function<void(const Pointer&)>& body);

 private:
  Xbyak::Address pooled(const std::vector<std::uint32_t>& words);
  void loop(std::int64_t count, const std::vector<Step>& steps, const std::function<void()>& body);
  void pad_to(std::size_t alignment);

  Isa isa_;
  std::uint32_t free_vectors_;
  std::size_t loop_depth_ = 0;
  std::map<std::vector<std::uint32_t>, Xbyak::Label> constants_;
};

}  // namespace shapejit::x86
