#include "templates/x86/chains.hpp"

#include "jit/arithmetic.hpp"
#include "templates/chains.hpp"

namespace shapejit::x86 {

Chains::Chains(Assembler& a, const std::vector<Xbyak::Ymm>& sums, int64_t terms)
    : a_(a), sums_(sums) {
  for (; terms > kLongestChain; terms = ceil_div(terms, kLongestChain)) ++levels_;
}

void Chains::emit(Assembler& a, const std::vector<Xbyak::Ymm>& sums, int64_t terms,
                  const std::function<void(Chains&)>& add_terms) {
  Chains chains(a, sums, terms);
  if (chains.levels_ == 0) {
    add_terms(chains);
    return;
  }
  // The first vector holds the levels' counters and flags.
  const int vectors = 1 + chains.levels_ * static_cast<int>(sums.size());
  a.with_stack(vectors * a.vector_bytes(), [&](const Xbyak::Reg64& stack) {
    chains.stack_ = stack;
    for (int level = 0; level < chains.levels_; ++level) chains.clear(level);
    a.mov(chains.room_, kLongestChain);
    add_terms(chains);
    chains.emit_detours();
    for (int level = 0; level < chains.levels_; ++level) chains.add_to_sums(level);
  });
}

void Chains::make_room(int64_t terms) {
  if (levels_ == 0) return;
  Detour& detour = detours_.emplace_back();
  detour.terms = terms;
  a_.sub(room_, terms);
  a_.jl(detour.there, Assembler::T_NEAR);
  a_.L(detour.back);
}

Xbyak::Address Chains::total(int level, std::size_t index) {
  return a_.ptr[stack_ + (1 + level * sums_.size() + index) * a_.vector_bytes()];
}

Xbyak::Address Chains::room_in(int level) {
  return a_.dword[stack_ + level * sizeof(std::int32_t)];
}

Xbyak::Address Chains::has_totals(int level) {
  return a_.byte[stack_ + kMostCounters * sizeof(std::int32_t) + level];
}

/// Stores of zeros would queue behind the last tile's outputs, which may miss the cache.
void Chains::clear(int level) {
  a_.mov(has_totals(level), 0);
  if (level + 1 < levels_) a_.mov(room_in(level), kLongestChain);
}

void Chains::add_to_sums(int level) {
  Xbyak::Label done;
  a_.cmp(has_totals(level), 0);
  a_.je(done, Assembler::T_NEAR);
  for (std::size_t i = 0; i < sums_.size(); ++i) a_.vadd(sums_[i], sums_[i], total(level, i));
  a_.L(done);
}

void Chains::emit_detours() {
  Xbyak::Label end_of_chain;
  Xbyak::Label past;
  a_.jmp(past, Assembler::T_NEAR);
  for (Detour& detour : detours_) {
    a_.L(detour.there);
    a_.call(end_of_chain);
    a_.mov(room_, kLongestChain - detour.terms);
    a_.jmp(detour.back, Assembler::T_NEAR);
  }
  a_.L(end_of_chain);
  emit_end_of_chain();
  a_.L(past);
}

/// The sums go to the first level that is not full, and take the full ones along.
void Chains::emit_end_of_chain() {
  for (int level = 0; level < levels_; ++level) {
    const bool may_fill = level + 1 < levels_;
    Xbyak::Label full;
    add_to_sums(level);
    if (may_fill) {
      a_.dec(room_in(level));
      a_.jz(full, Assembler::T_NEAR);
    }
    for (std::size_t i = 0; i < sums_.size(); ++i) {
      const Xbyak::Xmm low(sums_[i].getIdx());
      a_.vmovaps(total(level, i), sums_[i]);
      a_.vxorps(low, low, low);
    }
    a_.mov(has_totals(level), 1);
    a_.ret();
    if (may_fill) {
      a_.L(full);
      clear(level);
    }
  }
}

}  // namespace shapejit::x86
