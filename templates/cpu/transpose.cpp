// A tiled transpose, specialized through bitcode: jit/orc gives `nest` its value, and every branch
// and loop bound below that depends on it folds away.
//
// A tile is sized for L1. Inside it, square blocks are transposed in registers, and a ragged edge
// is covered by a block that overlaps its neighbour. An axis too short for a block, such as three
// channels, is unrolled instead, and the other axis vectorized as interleaved accesses.
#include <cstddef>
#include <cstdint>
#include <utility>

#include "templates/cpu/transpose_nest.hpp"

extern "C" const shapejit::TransposeNest nest;

namespace {

using std::int64_t;

#define INLINE [[gnu::always_inline]] inline

struct Bytes16 {
  std::uint64_t low, high;
};

/// Rows of a block are 16 bytes for small elements and 32 for the others.
template <class T>
constexpr int kBlock = sizeof(T) <= 2   ? 16 / sizeof(T)
                       : sizeof(T) <= 8 ? 32 / sizeof(T)
                                        : 1;

template <class T>
INLINE const T* x_at(const T* x, int64_t along, int64_t across) {
  return x + along * nest.along.x_stride + across * nest.across.x_stride;
}

template <class T>
INLINE T* y_at(T* y, int64_t along, int64_t across) {
  return y + along * nest.along.y_stride + across * nest.across.y_stride;
}

/// Interleaves the low or high halves of each 16 bytes, which is one x86 instruction.
template <int kHalf, class Row, std::size_t... kLane>
INLINE Row interleave(Row a, Row b, std::index_sequence<kLane...> /*lanes*/) {
  constexpr int kGroup = 16 / sizeof(a[0]);
  return __builtin_shufflevector(a, b,
                                 (kLane / kGroup * kGroup + kHalf * kGroup / 2 +
                                  kLane % kGroup / 2 + kLane % 2 * sizeof...(kLane))...);
}

/// The loads put each 16 bytes in the half of the register where it ends up, so no shuffle crosses
/// halves. Then log2(n) rounds of interleaving transpose each n x n square.
template <class T>
INLINE void transpose_block(const T* x, T* y) {
  constexpr int kSide = kBlock<T>;
  constexpr int kGroup = 16 / sizeof(T);
  using Row [[gnu::vector_size(kSide * sizeof(T))]] = T;
  constexpr auto kLanes = std::make_index_sequence<kSide>();
#pragma unroll
  for (int across = 0; across < kSide; across += kGroup) {
    Row rows[kGroup];
#pragma unroll
    for (int along = 0; along < kSide; ++along) {
      __builtin_memcpy(
          reinterpret_cast<char*>(&rows[along % kGroup]) + along / kGroup * int64_t{16},
          x_at(x, along, across), 16);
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
    for (int i = 0; i < kGroup; ++i)
      __builtin_memcpy(y_at(y, 0, across + i), &rows[i], sizeof(Row));
  }
}

template <class T>
INLINE void move_blocks(const T* x, T* y, int64_t alongs, int64_t acrosses) {
  constexpr int64_t kSide = kBlock<T>;
#pragma nounroll
  for (int64_t j = 0; j < acrosses; j += kSide) {
    const int64_t across =
        nest.across.extent % kSide == 0 || j + kSide <= acrosses ? j : acrosses - kSide;
#pragma nounroll
    for (int64_t i = 0; i < alongs; i += kSide) {
      const int64_t along =
          nest.along.extent % kSide == 0 || i + kSide <= alongs ? i : alongs - kSide;
      transpose_block(x_at(x, along, across), y_at(y, along, across));
    }
  }
}

template <class T>
INLINE void move_tile(const T* __restrict x, T* __restrict y, int64_t alongs, int64_t acrosses) {
  const bool transposes =
      nest.along.y_stride == 1 && nest.across.x_stride == 1 && nest.along.x_stride != 1;
  if constexpr (kBlock<T> > 1) {
    if (transposes && nest.along.extent >= kBlock<T> && nest.across.extent >= kBlock<T>) {
      move_blocks(x, y, alongs, acrosses);
      return;
    }
  }
  if (transposes && nest.across.extent < nest.along.extent) {
    for (int64_t i = 0; i < alongs; ++i) {
      for (int64_t j = 0; j < acrosses; ++j) *y_at(y, i, j) = *x_at(x, i, j);
    }
  } else {
    for (int64_t j = 0; j < acrosses; ++j) {
      for (int64_t i = 0; i < alongs; ++i) *y_at(y, i, j) = *x_at(x, i, j);
    }
  }
}

/// The next tile of an axis, taken off an item's number. The last tile also takes the remainder, so
/// none is too small for a block.
struct Cut {
  int64_t begin, size;

  INLINE Cut(std::uint64_t& item, int64_t extent, int64_t tile) {
    const std::uint64_t tiles = extent / tile;
    begin = static_cast<int64_t>(item % tiles) * tile;
    size = item % tiles == tiles - 1 ? tile + extent % tile : tile;
    item /= tiles;
  }
};

template <class T>
INLINE void run(const void* x_base, void* y_base, int64_t begin, int64_t end) {
#pragma nounroll
  for (int64_t next = begin; next < end; ++next) {
    auto item = static_cast<std::uint64_t>(next);
    const Cut along(item, nest.along.extent, nest.tile_along);
    const Cut across(item, nest.across.extent, nest.tile_across);
    const T* x = x_at(static_cast<const T*>(x_base), along.begin, across.begin);
    T* y = y_at(static_cast<T*>(y_base), along.begin, across.begin);
#pragma unroll
    for (int axis = 0; axis < nest.outer_rank; ++axis) {
      const int64_t index = Cut(item, nest.outer[axis].extent, 1).begin;
      x += index * nest.outer[axis].x_stride;
      y += index * nest.outer[axis].y_stride;
    }
    move_tile(x, y, along.size, across.size);
  }
}

}  // namespace

#define ENTRY_POINT(bytes, Element)                                                              \
  extern "C" void transpose_##bytes(const void* __restrict x, void* __restrict y, int64_t begin, \
                                    int64_t end) {                                               \
    run<Element>(x, y, begin, end);                                                              \
  }

ENTRY_POINT(1, std::uint8_t)
ENTRY_POINT(2, std::uint16_t)
ENTRY_POINT(4, std::uint32_t)
ENTRY_POINT(8, std::uint64_t)
ENTRY_POINT(16, Bytes16)
