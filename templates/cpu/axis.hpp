#pragma once

#include <cstdint>

namespace shapejit {

/// A loop of a copy from x to y. Strides count elements.
struct MovedAxis {
  std::int64_t extent = 1, x_stride = 0, y_stride = 0;
};

constexpr std::int64_t kLineBytes = 64;
constexpr std::int64_t kWaysOfL1 = 8;

/// How many of `rows` cache lines, this many bytes apart, fall in one set of an L1 cache.
[[gnu::always_inline]] constexpr std::int64_t lines_per_set(std::int64_t rows,
                                                            std::int64_t stride_bytes) {
  constexpr std::int64_t kWayBytes = 4096;
  const int zeros = __builtin_ctzll(stride_bytes | kWayBytes);
  return (rows << (zeros > 6 ? zeros : 6)) / kWayBytes;
}

}  // namespace shapejit
