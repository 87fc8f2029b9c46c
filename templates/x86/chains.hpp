// Cuts the sums of a register tile into chains, as templates/chains.hpp describes.
//
// Totals are on the stack, in levels: the first takes kLongestChain chains, the second as many of
// the first's totals, and so on. A register counts the terms that the chain still has room for.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "jit/x86/assembler.hpp"

namespace shapejit::x86 {

class Chains {
 public:
  /// Emits `add_terms`, which adds at most `terms` to each of the sums, and may not use r9. A short
  /// sum costs nothing.
  static void emit(Assembler& a, const std::vector<Xbyak::Ymm>& sums, std::int64_t terms,
                   const std::function<void(Chains&)>& add_terms);

  /// Comes before each stretch of code that adds up to `terms`, where a vector register is free.
  void make_room(std::int64_t terms);

 private:
  /// The last level needs none, so this serves sums of up to 128^7 terms.
  static constexpr int kMostCounters = 5;

  /// The code that leaves the loop to end a chain, and comes back.
  struct Detour {
    Xbyak::Label there, back;
    std::int64_t terms;
  };

  Chains(Assembler& a, const std::vector<Xbyak::Ymm>& sums, std::int64_t terms);

  Xbyak::Address total(int level, std::size_t index);
  Xbyak::Address room_in(int level);
  Xbyak::Address has_totals(int level);
  void clear(int level);
  void add_to_sums(int level);
  void emit_detours();
  void emit_end_of_chain();

  Assembler& a_;
  const std::vector<Xbyak::Ymm>& sums_;
  int levels_ = 0;
  Xbyak::Reg64 stack_;
  Xbyak::Reg32 room_ = a_.r9d;
  std::deque<Detour> detours_;
};

}  // namespace shapejit::x86
