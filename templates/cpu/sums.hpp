#pragma once

#include <algorithm>

#include "templates/cpu/plane.hpp"

namespace shapejit {

/// A tile of sums in registers: Tile::rows() by Tile::vectors() of Tile::kLanes floats. A row's
/// vectors span Tile::width() floats, so the last may overlap the one before it.
template <class Tile>
class Sums {
 public:
  INLINE void clear() {
    for_each([&](int64_t /*row*/, int64_t /*at*/, Vector& sum) { sum = Vector{}; });
  }

  INLINE void load(const float* from, int64_t row_stride) {
    for_each([&](int64_t row, int64_t at, Vector& sum) {
      sum = vector_at(from + row * row_stride + at);
    });
  }

  INLINE void store(float* to, int64_t row_stride) {
    for_each([&](int64_t row, int64_t at, Vector& sum) {
      __builtin_memcpy(to + row * row_stride + at, &sum, sizeof(sum));
    });
  }

  INLINE void assign(const Sums& other) {
#pragma unroll
    for (int64_t i = 0; i < Tile::rows() * Tile::vectors(); ++i) sums_[i] = other.sums_[i];
  }

  INLINE void add(const Sums& other) {
#pragma unroll
    for (int64_t i = 0; i < Tile::rows() * Tile::vectors(); ++i) sums_[i] += other.sums_[i];
  }

  INLINE void add(const float* from, int64_t row_stride) {
    for_each([&](int64_t row, int64_t at, Vector& sum) {
      sum += vector_at(from + row * row_stride + at);
    });
  }

  /// Each row takes its own factor times the same vectors.
  INLINE void add(const float* factors, int64_t row_stride, const float* vectors) {
    for_each([&](int64_t row, int64_t at, Vector& sum) {
      sum += factors[row * row_stride] * vector_at(vectors + at);
    });
  }

  /// Like add() with one vector and neighbouring factors, in half the loads: each broadcast is of
  /// two factors, and meets the vector's even lanes and then its odd ones. Comes between two calls
  /// of swap_pairs().
  INLINE void add_pairs(const float* factors, const float* vector) {
    Vector even = vector_at(vector);
    Vector odd = even;
    swap_lanes(even, odd, kIndices);
#pragma unroll
    for (int64_t row = 0; row < Tile::rows(); row += 2) {
      Vector pair;
      repeat_pair(pair, factors + row, kIndices);
      sums_[row] += pair * even;
      sums_[row + 1] += pair * odd;
    }
  }

  INLINE void swap_pairs() {
#pragma unroll
    for (int64_t row = 0; row < Tile::rows(); row += 2)
      swap_lanes(sums_[row], sums_[row + 1], kIndices);
  }

 private:
  static constexpr int kLanes = Tile::kLanes;
  static constexpr auto kIndices = std::make_index_sequence<kLanes>();
  using Vector [[gnu::vector_size(kLanes * sizeof(float))]] = float;

  using Unaligned [[gnu::aligned(4)]] = Vector;

  INLINE static const Unaligned& vector_at(const float* from) {
    return *reinterpret_cast<const Unaligned*>(from);
  }

  /// Swaps a's odd lanes with b's even ones.
  template <std::size_t... kLane>
  INLINE static void swap_lanes(Vector& a, Vector& b, std::index_sequence<kLane...> /*lanes*/) {
    const Vector evens = __builtin_shufflevector(a, b, (kLane / 2 * 2 + kLane % 2 * kLanes)...);
    b = __builtin_shufflevector(a, b, ((kLane | 1) + kLane % 2 * kLanes)...);
    a = evens;
  }

  template <std::size_t... kLane>
  INLINE static void repeat_pair(Vector& to, const float* from,
                                 std::index_sequence<kLane...> /*lanes*/) {
    float two [[gnu::vector_size(8)]];
    __builtin_memcpy(&two, from, sizeof(two));
    to = __builtin_shufflevector(two, two, (kLane % 2)...);
  }

  template <class Visit>
  INLINE void for_each(const Visit& visit) {
#pragma unroll
    for (int64_t i = 0; i < Tile::rows() * Tile::vectors(); ++i) [[clang::always_inline]]
      visit(i / Tile::vectors(), std::min(i % Tile::vectors() * kLanes, Tile::width() - kLanes),
            sums_[i]);
  }

  Vector sums_[32];
};

}  // namespace shapejit
