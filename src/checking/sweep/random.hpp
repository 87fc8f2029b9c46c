#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>

#include "src/checking/verify/tensor.hpp"

namespace shapejit::sweep {

using std::int64_t;

/// Unlike the standard distributions, it draws the same numbers with every C++ library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : counter_(verify::scramble(seed)) {}

  int64_t between(int64_t least, int64_t most) {
    const auto count = static_cast<std::uint64_t>(most - least + 1);
    return least + static_cast<int64_t>(verify::scramble(counter_++) % count);
  }
  bool one_in(int64_t odds) { return between(1, odds) == 1; }

  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[between(0, std::ssize(values) - 1)];
  }

 private:
  std::uint64_t counter_;
};

}  // namespace shapejit::sweep
