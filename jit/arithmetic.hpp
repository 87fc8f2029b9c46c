#pragma once

#include <cstdint>

namespace shapejit {

using std::int64_t;

constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// The part size that cuts `total` into as few parts of at most `limit` as possible, evenly.
constexpr int64_t even_part(int64_t total, int64_t limit) {
  return ceil_div(total, ceil_div(total, limit));
}

/// For cost models, whose products may not fit an integer.
constexpr double real(int64_t value) {
  return static_cast<double>(value);
}

}  // namespace shapejit
