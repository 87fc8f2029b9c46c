// Copies a small strided matrix, in registers where that transposes it. Callers pass constants, so
// only one of its ways remains in a kernel.
//
// Square blocks are transposed whole, and a ragged edge is covered by a block that overlaps its
// neighbour. An axis too short for a block, such as three channels, is unrolled instead, and the
// other axis vectorized as interleaved accesses.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "templates/cpu/axis.hpp"

#define INLINE [[gnu::always_inline]] inline

namespace shapejit {

using std::int64_t;

/// A move calls its `meanwhile` about once for each line that it fills, unless an axis is short.
/// This one is for a caller with nothing to do.
struct Idle {
  INLINE void operator()() const {}
};

/// Interleaves the low or high halves of each 16 bytes, which is one x86 instruction.
template <int kHalf, class Row, std::size_t... kLane>
INLINE Row interleave(Row a, Row b, std::index_sequence<kLane...> /*lanes*/) {
  constexpr int kGroup = 16 / sizeof(a[0]);
  return __builtin_shufflevector(a, b,
                                 (kLane / kGroup * kGroup + kHalf * kGroup / 2 +
                                  kLane % kGroup / 2 + kLane % 2 * sizeof...(kLane))...);
}

/// Moves kAlong rows of 16 bytes. The loads put each in the half of the register where it ends up,
/// so no shuffle crosses halves. Then log2(n) rounds of interleaving transpose each n x n square.
template <int kAlong, class T>
INLINE void transpose_block(const T* x, int64_t x_stride, T* y, int64_t y_stride) {
  constexpr int kGroup = 16 / sizeof(T);
  using Row [[gnu::vector_size(kAlong * sizeof(T))]] = T;
  constexpr auto kLanes = std::make_index_sequence<kAlong>();
  Row rows[kGroup];
#pragma unroll
  for (int i = 0; i < kAlong; ++i) {
    __builtin_memcpy(reinterpret_cast<char*>(&rows[i % kGroup]) + i / kGroup * int64_t{16},
                     x + i * x_stride, 16);
  }
#pragma unroll
  for (int round = 1; round < kGroup; round *= 2) {
    Row next[kGroup];
#pragma unroll
    for (int i = 0; i < kGroup / 2; ++i) {
      next[2 * i] = interleave<0>(rows[i], rows[i + kGroup / 2], kLanes);
      next[2 * i + 1] = interleave<1>(rows[i], rows[i + kGroup / 2], kLanes);
    }
    __builtin_memcpy(rows, next, sizeof(rows));
  }
#pragma unroll
  for (int i = 0; i < kGroup; ++i) __builtin_memcpy(y + i * y_stride, &rows[i], sizeof(Row));
}

/// Visits the start of each block of an axis.
template <int64_t kLength, class Visit>
INLINE void for_each_block(int64_t extent, const Visit& visit) {
#pragma nounroll
  for (int64_t at = 0; at < extent; at += kLength) [[clang::always_inline]]
    visit(extent % kLength == 0 || at + kLength <= extent ? at : extent - kLength);
}

/// A block uses part of each line. The inner loop comes back to one side's lines at once, and
/// leaves the other's to wait in L1, so those must not be the ones that crowd into a set.
template <int kAlong, class T, class Meanwhile>
INLINE void move_blocks(const T* x, T* y, const MovedAxis& along, const MovedAxis& across,
                        const Meanwhile& meanwhile) {
  constexpr int64_t kSize = sizeof(T);
  constexpr int64_t kAcross = 16 / kSize;
  const auto move = [&](int64_t i, int64_t j) __attribute__((always_inline)) {
    transpose_block<kAlong>(x + i * along.x_stride + j, along.x_stride, y + i + j * across.y_stride,
                            across.y_stride);
    for (int line = 0; line < kAlong * kAcross * kSize / kLineBytes; ++line) meanwhile();
  };
  const int64_t x_crowd = lines_per_set(along.extent, along.x_stride * kSize);
  if (x_crowd >= kWaysOfL1 && x_crowd > lines_per_set(across.extent, across.y_stride * kSize)) {
    for_each_block<kAlong>(along.extent, [&](int64_t i) {
      for_each_block<kAcross>(across.extent, [&](int64_t j) { move(i, j); });
    });
  } else {
    for_each_block<kAcross>(across.extent, [&](int64_t j) {
      for_each_block<kAlong>(along.extent, [&](int64_t i) { move(i, j); });
    });
  }
}

/// Generic code could not vectorize this as a case of the loops below.
template <class T, class Meanwhile>
INLINE void copy_rows(const T* __restrict x, T* __restrict y, int64_t length, const MovedAxis& rows,
                      const Meanwhile& meanwhile) {
  constexpr int64_t kLine = kLineBytes / sizeof(T);
#pragma nounroll
  for (int64_t j = 0; j < rows.extent; ++j) {
    for (int64_t i = 0; i < length; ++i) y[i + j * rows.y_stride] = x[i + j * rows.x_stride];
    for (int64_t line = 0; line < length / kLine; ++line) meanwhile();
  }
}

/// y's stride is smallest `along`, after which `padding` zeros follow, and x's is smallest
/// `across`.
template <class T, class Meanwhile = Idle>
INLINE void move_plane(const T* __restrict x, T* __restrict y, const MovedAxis& along,
                       const MovedAxis& across, int64_t padding = 0,
                       const Meanwhile& meanwhile = {}) {
  const bool transposes = along.y_stride == 1 && across.x_stride == 1 && along.x_stride != 1;
  if constexpr (sizeof(T) < 16) {
    constexpr int kGroup = 16 / sizeof(T);
    if (transposes && padding == 0 && along.extent >= kGroup && across.extent >= kGroup) {
      along.extent / 2 >= kGroup && sizeof(T) > 1
          ? move_blocks<2 * kGroup>(x, y, along, across, meanwhile)
          : move_blocks<kGroup>(x, y, along, across, meanwhile);
      return;
    }
  }
  if (along.x_stride == 1 && along.y_stride == 1 && padding == 0) {
    copy_rows(x, y, along.extent, across, meanwhile);
    return;
  }
  const auto move = [&](int64_t i, int64_t j) {
    y[i * along.y_stride + j * across.y_stride] =
        i < along.extent ? x[i * along.x_stride + j * across.x_stride] : T{};
  };
  // Unrolling the long axis early would leave no loop to vectorize.
  if (transposes && across.extent < along.extent) {
#pragma nounroll
    for (int64_t i = 0; i < along.extent + padding; ++i) {
      for (int64_t j = 0; j < across.extent; ++j) move(i, j);
    }
  } else {
#pragma nounroll
    for (int64_t j = 0; j < across.extent; ++j) {
      for (int64_t i = 0; i < along.extent + padding; ++i) move(i, j);
    }
  }
}

}  // namespace shapejit
