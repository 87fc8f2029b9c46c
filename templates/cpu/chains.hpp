#pragma once

#include "templates/chains.hpp"
#include "templates/cpu/sums.hpp"

namespace shapejit {

struct Span {
  INLINE int64_t size() const { return end - begin; }

  int64_t begin, end;
};

/// Cuts `count` items of `terms` each into spans that fit a chain, or else into single items.
template <class Visit>
INLINE void for_each_span(int64_t count, int64_t terms, const Visit& visit) {
  const int64_t part = std::max<int64_t>(kLongestChain / terms, 1);
#pragma nounroll
  for (int64_t first = 0; first < count; first += part) [[clang::always_inline]]
    visit(Span{first, std::min(first + part, count)});
}

/// The first level takes kLongestChain chains, the second as many of the first's totals, and so on.
/// They are apart from Chains, whose counters can then stay in registers.
template <class Tile>
struct Totals {
  Sums<Tile> levels[7];  // Enough for the 2^48 elements of the largest tensor.
};

/// Cuts a tile's sums into chains, as templates/chains.hpp describes.
template <class Tile>
class Chains {
 public:
  /// `terms` is the most that each sum gets. A short sum costs nothing.
  INLINE Chains(Sums<Tile>& sums, Totals<Tile>& totals, int64_t terms)
      : sums_(sums), totals_(totals.levels), is_long_(terms > kLongestChain) {}

  /// Comes before up to `terms` more are added.
  INLINE void make_room(int64_t terms) {
    if (!is_long_) return;
    room_ -= terms;
    if (room_ < 0) [[unlikely]] {
      end_chain();
      room_ = kLongestChain - terms;
    }
  }

  /// Leaves the whole sums in the tile.
  INLINE void collect() {
    Sums<Tile>* total = totals_;
#pragma nounroll
    for (std::uint64_t digits = ended_; digits > 0; digits /= kLongestChain, ++total) {
      if (digits % kLongestChain != 0) sums_.add(*total);
    }
  }

 private:
  /// A digit of `ended_` counts what a level holds, and a full level goes on to the next.
  INLINE void end_chain() {
    Sums<Tile>* total = totals_;
#pragma nounroll
    for (std::uint64_t digits = ended_++;; digits /= kLongestChain, ++total) {
      if (digits % kLongestChain != 0) sums_.add(*total);
      if (digits % kLongestChain != kLongestChain - 1) break;
    }
    total->assign(sums_);
    sums_.clear();
  }

  Sums<Tile>& sums_;
  Sums<Tile>* totals_;
  bool is_long_;
  int64_t room_ = kLongestChain;
  std::uint64_t ended_ = 0;
};

/// Calls add(i), which adds one term to each of the sums, for each i below `count`.
template <class Tile, class Add>
INLINE void add_in_chains(Sums<Tile>& sums, int64_t count, const Add& add) {
  Totals<Tile> totals;
  Chains chains(sums, totals, count);
  for_each_span(count, 1, [&](Span terms) {
    chains.make_room(terms.size());
#pragma nounroll
    for (int64_t i = terms.begin; i < terms.end; ++i) [[clang::always_inline]]
      add(i);
  });
  chains.collect();
}

}  // namespace shapejit
