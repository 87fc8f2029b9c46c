// xbyak, with what every emitter needs: a pool of vector registers, constants, counted loops and
// addresses of any distance. Emitted functions follow the System V ABI.
#pragma once

#include <xbyak/xbyak.h>

#include <bit>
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
  Xbyak::Reg64 base = Xbyak::Reg64();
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

/// What the vectors of a piece of code are.
struct VectorType {
  VectorType(Isa instructions, int bytes_per_lane = 4)
      : isa(instructions), lane_bytes(bytes_per_lane), bytes(static_cast<int>(instructions) / 8) {}

  int lanes() const { return bytes / lane_bytes; }

  Isa isa;
  int lane_bytes;  ///< 4 or 8.
  int bytes;       ///< AVX-512 code may also use 32.
};

/// Functions may use the six argument registers freely. rax belongs to address(), k1 to
/// mask_lanes(), and the other registers to loops and with_register().
class Assembler : public Xbyak::CodeGenerator {
 public:
  explicit Assembler(const VectorType& type);

  const VectorType& vector_type() const { return type_; }
  Isa isa() const { return type_.isa; }
  bool is_avx512() const { return type_.isa == Isa::avx512; }
  bool is_f64() const { return type_.lane_bytes == 8; }
  int lanes() const { return type_.lanes(); }
  int vector_bytes() const { return type_.bytes; }

  // Floating-point instructions, in their ps or pd form as the lanes require.
#define SHAPEJIT_EITHER_PRECISION(name)                                                  \
  void name(const Xbyak::Xmm& to, const Xbyak::Xmm& left, const Xbyak::Operand& right) { \
    is_f64() ? name##pd(to, left, right) : name##ps(to, left, right);                    \
  }
  SHAPEJIT_EITHER_PRECISION(vadd)
  SHAPEJIT_EITHER_PRECISION(vsub)
  SHAPEJIT_EITHER_PRECISION(vmul)
  SHAPEJIT_EITHER_PRECISION(vdiv)
  SHAPEJIT_EITHER_PRECISION(vmax)
  SHAPEJIT_EITHER_PRECISION(vmin)
  SHAPEJIT_EITHER_PRECISION(vfmadd132)
  SHAPEJIT_EITHER_PRECISION(vfmadd213)
  SHAPEJIT_EITHER_PRECISION(vfmadd231)
  SHAPEJIT_EITHER_PRECISION(vfnmadd231)
#undef SHAPEJIT_EITHER_PRECISION
  void vbroadcast(const Vector& to, const Xbyak::Address& from) {
    is_f64() ? vbroadcastsd(to, from) : vbroadcastss(to, from);
  }

  /// Emits `body` as a function, and returns its offset in the finished block.
  std::size_t function(const std::function<void()>& body);

  /// Moves all the functions to executable memory.
  CodeBlock finish(Listings* listings);

  Vector vector();
  Vector zeros();
  int free_vectors() const { return std::popcount(free_vectors_); }

  /// x86 displacements hold 32 bits; a longer one goes through rax, so use the result at once.
  Xbyak::RegExp address(const Pointer& pointer);
  Xbyak::Address at(const Pointer& pointer) { return ptr[address(pointer)]; }
  void advance(const Xbyak::Reg64& base, std::int64_t bytes);

  /// A memory operand with `value` in every lane.
  Xbyak::Address constant(double value);
  /// A memory operand with these four-byte words, and zeros after them.
  Xbyak::Address constant_words(std::vector<std::uint32_t> words);
  /// A memory operand whose first `count` words have all bits set, and the others none.
  Xbyak::Address leading_ones(int count);
  /// Sets the bits of k1 from `begin` to before `end`, and clears the others.
  void mask_lanes(int begin, int end);

  /// Runs `body` with a general register of its own.
  void with_register(const std::function<void(const Xbyak::Reg64&)>& body);

  /// Runs `body` `count` times, then takes the steps back, leaving the registers as they were.
  void repeat(std::int64_t count, const std::vector<Step>& steps,
              const std::function<void()>& body);

  /// Likewise for a count that is known only at run time, and may be 0.
  void repeat(const Xbyak::Address& count, const std::vector<Step>& steps,
              const std::function<void()>& body);

  /// Covers `total` with parts of size `part` in a loop, and then the remainder. `body` gets the
  /// size of its part, and sees the registers advanced by one step for each part before it.
  void for_parts(std::int64_t total, std::int64_t part, const std::vector<Step>& steps,
                 const std::function<void(std::int64_t size)>& body);

  /// Runs `body` with `bytes` of aligned stack memory, whose address it gets in a register of its
  /// own.
  void with_stack(int bytes, const std::function<void(const Xbyak::Reg64&)>& body);

 private:
  /// A loop that finds none left counts on the stack.
  static constexpr std::size_t kSpareRegisters = 8;

  Xbyak::Address pooled(const std::vector<std::uint32_t>& words);
  void loop(const Xbyak::Operand& counter, const std::vector<Step>& steps,
            const std::function<void()>& body);
  void pad_to(std::size_t alignment);

  VectorType type_;
  std::uint32_t free_vectors_;
  bool used_low_vectors_ = false;
  std::size_t registers_taken_ = 0;
  std::uint32_t mask_ = 0;  // What k1 is known to hold here; 0 if nothing.
  std::map<std::vector<std::uint32_t>, Xbyak::Label> constants_;
};

}  // namespace shapejit::x86
