#pragma once

#include <algorithm>

#include "jit/arithmetic.hpp"

namespace shapejit::cpu {

/// An extent cut into parts of one size and perhaps a smaller last one. Code is emitted for each of
/// these one or two "kinds" of part.
struct Partition {
  int64_t total;
  int64_t part;

  int64_t count() const { return ceil_div(total, part); }
  /// The count for a cost model: a smaller last part counts by its size.
  double real_count() const { return real(total) / real(std::max<int64_t>(size(0), 1)); }
  int64_t begin(int64_t index) const { return index * part; }
  int64_t size(int64_t index) const { return std::min(part, total - begin(index)); }

  int kinds() const { return total > part && total % part != 0 ? 2 : 1; }
  int kind(int64_t index) const { return index > 0 && size(index) < part ? 1 : 0; }
  int64_t size_of_kind(int which) const { return which == 0 ? size(0) : total % part; }
};

/// Even parts of about `most`, in multiples of `unit`.
inline Partition cut(int64_t extent, int64_t most, int64_t unit) {
  return {extent,
          extent <= most ? std::max<int64_t>(extent, 1) : round_up(even_part(extent, most), unit)};
}

/// Rounds up to an odd multiple of `unit`. Rows that far apart spread over the sets of L1.
constexpr int64_t odd_multiple(int64_t size, int64_t unit) {
  return (ceil_div(size, unit) | 1) * unit;
}

}  // namespace shapejit::cpu
