// The part of a nest that one call of an emitted function does.
//
// Lanes run along one of its loops. If that is a reduced one, a row of terms ends with a sum across
// the lanes. Otherwise each lane has a row of its own.
#pragma once

#include <algorithm>
#include <optional>
#include <ranges>

#include "jit/x86/assembler.hpp"
#include "templates/expression/program.hpp"
#include "templates/nest.hpp"

namespace shapejit::x86 {

/// An index in the side view moves x.
struct Lookup {
  int64_t stride;
  int64_t rows = 0;  ///< If not 0, a negative index counts back from this.
  /// For a sum: each term's weight lies this many elements after its index.
  int64_t weights = 0;
  /// If the lanes move along the side view, each has its own place, counted from the first lane's
  /// index. That lies this many elements after the index, and is within so many vectors of x.
  int64_t places = 0;
  int source_vectors = 0;
};

struct NestBlock {
  /// The last of the kept loops, or of the reduced ones.
  const Loop& lanes() const {
    return *std::ranges::find_if(nest.loops | std::views::reverse, [&](const Loop& loop) {
      return loop.is_reduced() == lanes_are_reduced;
    });
  }

  Nest nest;
  bool lanes_are_reduced = false;
  const expression::Program* formula = nullptr;
  std::optional<Lookup> lookup{};
  /// Whole vectors of y, which must be aligned, bypass the caches.
  bool streams = false;
  /// For each view: if not 0, what lies so many elements ahead is fetched meanwhile.
  std::array<int64_t, kMostViews> lookahead{};
  /// For softmax: the side view is scratch memory, which spares computing each exponential twice.
  bool keeps_exponentials = false;
  /// For a reduction along one long loop: each set of sums reads its own stretch of the row.
  bool spreads_sets = false;
};

using NestFunction = void(const std::byte* const* views);

/// The vectors whose rows are reduced together, if the lanes are kept.
constexpr int vectors_side_by_side(Isa isa, Nest::Kind kind) {
  return registers_of(isa) / (layout::normalizes(kind) ? 8 : 4);
}

/// Each emits a NestFunction, and returns its offset. The first is for Kind::copy.
std::size_t emit_map(Assembler& a, const NestBlock& block);
std::size_t emit_rows(Assembler& a, const NestBlock& block);

}  // namespace shapejit::x86
