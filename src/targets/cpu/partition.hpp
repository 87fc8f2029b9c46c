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
  int64_t begin(int64_t index) const { return index * part; }
  int64_t size(int64_t index) const { return std::min(part, total - begin(index)); }

  int kinds() const { return total > part && total % part != 0 ? 2 : 1; }
  int kind(int64_t index) const { return index > 0 && size(index) < part ? 1 : 0; }
  int64_t size_of_kind(int which) const { return which == 0 ? size(0) : total % part; }
};

}  // namespace shapejit::cpu
