// Moves a register for each view through the loops of a block, and loads and stores there.
#pragma once

#include "templates/x86/conversions.hpp"
#include "templates/x86/nest/block.hpp"

namespace shapejit::x86 {

/// The elements of one vector, as offsets from the registers.
struct Spot {
  Spot moved(const Loop& loop, int64_t turns) const;

  std::array<int64_t, kMostViews> offsets{};
  int count = 1;
};
using Spots = std::vector<Spot>;
using Vectors = std::vector<Vector>;

class NestWalker {
 public:
  NestWalker(Assembler& a, const NestBlock& block) : a_(a), block_(block), lanes_(block.lanes()) {}

  /// Emits a NestFunction that runs `body`, and returns its offset.
  std::size_t function(const std::function<void()>& body);

  /// Runs `body` at each turn of the loops.
  void walk(std::span<const Loop> loops, const std::function<void()>& body);
  /// As Assembler::for_parts.
  void for_parts(const Loop& loop, int64_t part, const std::function<void(int64_t)>& body);
  /// Covers a loop of the lanes, up to so many vectors at a time.
  void for_vectors(const Loop& loop, int vectors, const std::function<void(const Spots&)>& body);

  Elements elements(int view, const Spot& spot) const;
  Vector load(int view, const Spot& spot) { return load_as_floats(a_, elements(view, spot)); }
  /// Does the block's lookup, if it has one, for the loads of x that follow.
  void look_up(const Spot& spot);
  Vector load_x(const Spot& spot);
  Vectors load_x(const Spots& spots);
  /// The side view, so many elements further, as f32.
  Vector load_beside(const Spot& spot, int64_t further);
  void fetch_ahead(int view, const Spots& spots);
  /// Takes each spot's value through the formula, and to y.
  void finish(Vectors values, const Spots& spots);

 private:
  void with_enough_registers(const std::function<void()>& body);
  Vector load_permuted(const Spot& spot);
  /// Has the result of a lookup.
  const Xbyak::Reg64& moved_x() const { return registers_[block_.nest.views()]; }

  Assembler& a_;
  const NestBlock& block_;
  const Loop& lanes_;
  std::vector<Xbyak::Reg64> registers_ = {a_.rdi, a_.rsi, a_.rdx, a_.rcx, a_.r8, a_.r9};
};

}  // namespace shapejit::x86
