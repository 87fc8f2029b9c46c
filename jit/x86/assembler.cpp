#include "jit/x86/assembler.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <ranges>

#include "shapejit/error.hpp"

namespace shapejit::x86 {
namespace {

/// Ordinary heap memory: code runs only from the arena.
Xbyak::Allocator* draft_allocator() {
  struct Heap final : Xbyak::Allocator {
    bool useProtect() const override { return false; }
  };
  static auto* const heap = new Heap;
  return heap;
}

bool fits_displacement(std::int64_t bytes) {
  return std::in_range<std::int32_t>(bytes);
}

}  // namespace

Assembler::Assembler(const VectorType& type)
    : Xbyak::CodeGenerator(Xbyak::DEFAULT_MAX_CODE_SIZE, Xbyak::AutoGrow, draft_allocator()),
      type_(type),
      free_vectors_(~std::uint32_t{0} >> (32 - registers_of(type.isa))) {}

void Assembler::pad_to(std::size_t alignment) {
  while (getSize() % alignment != 0) int3();
}

std::size_t Assembler::function(const std::function<void()>& body) {
  pad_to(64);
  const std::size_t entry = getSize();
  mask_ = 0;
  body();
  if (std::exchange(used_low_vectors_, false)) vzeroupper();
  ret();
  return entry;
}

CodeBlock Assembler::finish(Listings* listings) {
  for (auto& [words, label] : constants_) {
    pad_to(words.size() * sizeof(std::uint32_t));
    L(label);
    for (const std::uint32_t bits : words) dd(bits);
  }
  ready();
  const auto code = std::as_bytes(std::span(getCode(), getSize()));
  if (listings != nullptr) {
    listings->push_back({"kernel.bin", {reinterpret_cast<const char*>(code.data()), code.size()}});
  }
  CodeBlock block(code.size());
  block.fill(code);
  return block;
}

Vector Assembler::vector() {
  if (free_vectors_ == 0) throw CompileError("", "an x86 emitter ran out of vector registers");
  // Highest first: a function that keeps to the upper sixteen needs no vzeroupper.
  const int index = 31 - std::countl_zero(free_vectors_);
  free_vectors_ &= ~(1U << index);
  used_low_vectors_ = used_low_vectors_ || index < 16;
  return {vector_bytes() == 64 ? Xbyak::Ymm(Xbyak::Zmm(index)) : Xbyak::Ymm(index), free_vectors_};
}

Vector Assembler::zeros() {
  Vector result = vector();
  vxorps(result.low128(), result.low128(), result.low128());
  return result;
}

Xbyak::RegExp Assembler::address(const Pointer& pointer) {
  if (fits_displacement(pointer.offset))
    return pointer.base + static_cast<std::size_t>(pointer.offset);
  mov(rax, pointer.offset);
  return pointer.base + rax;
}

void Assembler::advance(const Xbyak::Reg64& base, std::int64_t bytes) {
  if (bytes != 0) lea(base, at({base, bytes}));
}

Xbyak::Address Assembler::pooled(const std::vector<std::uint32_t>& words) {
  return ptr[rip + constants_[words]];
}

Xbyak::Address Assembler::constant(double value) {
  const auto single = std::bit_cast<std::uint32_t>(static_cast<float>(value));
  const auto pair =
      is_f64() ? std::bit_cast<std::array<std::uint32_t, 2>>(value) : std::array{single, single};
  std::vector<std::uint32_t> words(vector_bytes() / 4);
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = pair[i % 2];
  return pooled(words);
}

Xbyak::Address Assembler::constant_words(std::vector<std::uint32_t> words) {
  words.resize(vector_bytes() / 4);
  return pooled(words);
}

Xbyak::Address Assembler::leading_ones(int count) {
  return constant_words(std::vector(count, ~std::uint32_t{0}));
}

void Assembler::mask_lanes(int begin, int end) {
  const std::uint32_t bits = (1U << end) - (1U << begin);
  if (std::exchange(mask_, bits) != bits) kmovw(k1, pooled({bits}));
}

void Assembler::with_register(const std::function<void(const Xbyak::Reg64&)>& body) {
  const std::array<Xbyak::Reg64, kSpareRegisters> pool = {r10, r11, rbx, rbp, r12, r13, r14, r15};
  const Xbyak::Reg64 taken = pool.at(registers_taken_);
  const bool callee_saved = registers_taken_++ >= 2;
  if (callee_saved) push(taken);
  body(taken);
  if (callee_saved) pop(taken);
  --registers_taken_;
}

void Assembler::loop(const Xbyak::Operand& counter, const std::vector<Step>& steps,
                     const std::function<void()>& body) {
  Xbyak::Label top;
  L(top);
  mask_ = 0;
  body();
  for (const Step& step : steps) advance(step.base, step.bytes);
  dec(counter);
  jnz(top);
}

void Assembler::repeat(const Xbyak::Address& count, const std::vector<Step>& steps,
                       const std::function<void()>& body) {
  with_register([&](const Xbyak::Reg64& counter) {
    Xbyak::Label end;
    mov(counter, count);
    test(counter, counter);
    jz(end, T_NEAR);
    for (const Step& step : steps) push(step.base);
    loop(counter, steps, body);
    for (const Step& step : steps | std::views::reverse) pop(step.base);
    L(end);
    mask_ = 0;
  });
}

void Assembler::repeat(std::int64_t count, const std::vector<Step>& steps,
                       const std::function<void()>& body) {
  for_parts(count, 1, steps, [&](std::int64_t) { body(); });
}

void Assembler::for_parts(std::int64_t total, std::int64_t part, const std::vector<Step>& steps,
                          const std::function<void(std::int64_t size)>& body) {
  if (total <= part) {
    if (total > 0) body(total);
    return;
  }
  const std::int64_t whole = total / part;
  if (whole > 1 && registers_taken_ == kSpareRegisters) {
    mov(rax, whole);
    push(rax);
    loop(qword[rsp], steps, [&] { body(part); });
    pop(rax);
  } else if (whole > 1) {
    with_register([&](const Xbyak::Reg64& counter) {
      mov(counter, whole);
      loop(counter, steps, [&] { body(part); });
    });
  } else {
    body(part);
    for (const Step& step : steps) advance(step.base, step.bytes);
  }
  if (total % part != 0) body(total % part);
  for (const Step& step : steps) advance(step.base, -whole * step.bytes);
}

void Assembler::with_stack(int bytes, const std::function<void(const Xbyak::Reg64&)>& body) {
  with_register([&](const Xbyak::Reg64& memory) {
    sub(rsp, bytes + vector_bytes());
    lea(memory, ptr[rsp + vector_bytes()]);
    and_(memory, -vector_bytes());
    body(memory);
    add(rsp, bytes + vector_bytes());
  });
}

}  // namespace shapejit::x86
