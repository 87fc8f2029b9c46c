// A tiled transpose, for transpose.cpp and transpose_generic.cpp.
//
// A small output is written in place. For a large one, a tile is put together in a buffer and
// leaves in streaming stores, which spare reading y's lines first. Throughout go prefetches of
// later tiles' x, whose runs are too many and too short for the hardware to follow.
#pragma once

#include "templates/cpu/plane.hpp"
#include "templates/cpu/transpose_nest.hpp"

namespace shapejit {

struct Offsets {
  int64_t x = 0, y = 0;
};

INLINE Offsets offsets_at(const TransposeNest::Loops& loops, std::uint64_t number) {
  Offsets at;
#pragma unroll
  for (int i = 0; i < loops.rank; ++i) {
    const MovedAxis& axis = loops.axes[i];
    const auto index = static_cast<int64_t>(i + 1 < loops.rank ? number % axis.extent : number);
    number /= axis.extent;
    at = {at.x + index * axis.x_stride, at.y + index * axis.y_stride};
  }
  return at;
}

struct Corner : Offsets {
  /// Whether an overlapping tile has the line at that end of each run.
  bool shares_head = false, shares_tail = false;
};

INLINE Corner corner_of(const TransposeNest& nest, std::uint64_t item, int64_t seam_overlap = 0) {
  Corner at;
#pragma unroll
  for (int i = 0; i < nest.whole.rank; ++i) {
    const MovedAxis& axis = nest.whole.axes[i];
    const int64_t overlap = i == nest.seam.axis ? seam_overlap : 0;
    const int64_t step = nest.tile[i] - overlap;
    const std::uint64_t tiles = (axis.extent - overlap + step - 1) / step;
    const int64_t first = static_cast<int64_t>(item % tiles) * step;
    const int64_t last = axis.extent - nest.tile[i];
    const int64_t index = first < last ? first : last;
    item /= tiles;
    at.x += index * axis.x_stride;
    at.y += index * axis.y_stride;
    at.shares_head = at.shares_head || (overlap > 0 && index > 0);
    at.shares_tail = at.shares_tail || (overlap > 0 && index < last);
  }
  return at;
}

template <class T, class Meanwhile>
INLINE void move_tile(const TransposeNest& nest, const T* x, T* y, const Meanwhile& meanwhile) {
#pragma nounroll
  for (int64_t plane = 0; plane < nest.planes.count; ++plane) {
    const Offsets at = offsets_at(nest.planes, plane);
    move_plane(x + at.x, y + at.y, nest.along, nest.across, nest.padding, meanwhile);
  }
}

/// Goes through the lines of a tile's x, a few at a time.
template <class T>
class RunPrefetcher {
 public:
  INLINE RunPrefetcher(const TransposeNest::Runs& runs, const T* x) : runs_(runs), x_(x) {
    start_run();
  }

  INLINE void fetch_line() {
    __builtin_prefetch(line_, 0, 2);
    line_ += kLineBytes;
    if (line_ >= end_ && ++run_ < runs_.starts.count) start_run();
  }

  INLINE void finish() {
    while (run_ < runs_.starts.count) fetch_line();
  }

 private:
  INLINE void start_run() {
    const T* first = x_ + offsets_at(runs_.starts, run_).x;
    line_ = __builtin_align_down(reinterpret_cast<const char*>(first), kLineBytes);
    end_ = reinterpret_cast<const char*>(first + runs_.length);
  }

  const TransposeNest::Runs& runs_;
  const T* x_;
  int64_t run_ = 0;
  const char *line_, *end_;
};

INLINE void prefetch_if_split(const void* edge) {
  if (!__builtin_is_aligned(edge, kLineBytes)) __builtin_prefetch(edge, 1, 2);
}

/// Only whole lines can be streamed. The ends of a run are stored as usual, unless they are shared.
template <class T>
INLINE void stream_run(const TransposeNest& nest, const Corner& tile, const char* from, char* to,
                       RunPrefetcher<T>& ahead) {
  using Line [[gnu::vector_size(kLineBytes)]] = int;
  char* const end = to + nest.y_runs.length * sizeof(T);
  const int64_t head = __builtin_align_up(to + (tile.shares_head ? 1 : 0), kLineBytes) - to;
  if (head > 0 && !tile.shares_head) __builtin_memcpy(to, from, head);
  from += head, to += head;
#pragma nounroll
  for (; to + kLineBytes <= end; from += kLineBytes, to += kLineBytes) {
    ahead.fetch_line();
    Line line;
    __builtin_memcpy(&line, from, kLineBytes);
    __builtin_nontemporal_store(line, static_cast<Line*>(__builtin_assume_aligned(to, kLineBytes)));
  }
  if (to < end && !tile.shares_tail) __builtin_memcpy(to, from, end - to);
}

/// Each line of x is asked for twice: two tiles ahead among the stores, and one tile ahead while
/// the buffer fills. Zen 4 seems to drop prefetches when busy, and gains about 10% by the second.
template <class T>
INLINE void stream_tile(const TransposeNest& nest, const T* x, T* y, int64_t item) {
  alignas(kLineBytes) T buffer[TransposeNest::kBufferBytes / sizeof(T)];
  const TransposeNest::Runs& runs = nest.y_runs;
  const int64_t overlap = nest.seam.overlap_for(y);
  const Corner at = corner_of(nest, item, overlap);
  const Corner next = corner_of(nest, item + 1, overlap);
  RunPrefetcher again(nest.x_runs, x + next.x);
  move_tile(nest, x + at.x, buffer, [&]() __attribute__((always_inline)) { again.fetch_line(); });
  RunPrefetcher ahead(nest.x_runs, x + corner_of(nest, item + 2, overlap).x);
#pragma nounroll
  for (int64_t run = 0; run < runs.starts.count; ++run) {
    const int64_t start = offsets_at(runs.starts, run).y;
    if (!next.shares_head) prefetch_if_split(y + next.y + start);
    if (!next.shares_tail) prefetch_if_split(y + next.y + start + runs.length);
    stream_run(nest, at, reinterpret_cast<const char*>(buffer + run * runs.length),
               reinterpret_cast<char*>(y + at.y + start), ahead);
  }
  ahead.finish();
}

template <class T>
INLINE void move_tiles(const TransposeNest& nest, const T* x, T* y, int64_t begin, int64_t end) {
#pragma nounroll
  for (int64_t item = begin; item < end; ++item) {
    if (nest.streamed != 0) {
      stream_tile(nest, x, y, item);
    } else {
      const Corner at = corner_of(nest, item);
      move_tile(nest, x + at.x, y + at.y, Idle{});
    }
  }
  if (nest.streamed != 0) __builtin_ia32_sfence();
}

struct Bytes16 {
  std::uint64_t low, high;
};

}  // namespace shapejit
