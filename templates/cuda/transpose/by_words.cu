// Moves a tensor whose runs are not aligned, one tile to a block. Loads are still of aligned
// pieces, and stores of aligned words of kWordBytes.
//
// The pieces of kPieceBytes that hold a run of x are copied as they are. The runs' pitches in
// shared memory leave the same remainder as their strides in x, so an element's place is still a
// walk.
//
// Threads then put together the words of y's runs from single elements. The tile is a stack of
// slabs, whose distance in y is a whole number of words. A thread has the same word of each slab,
// so it finds its elements once.
//
// The lists come from src/operations/transpose/cuda/word_walks.cpp.
#include "templates/cuda/transpose/ends.cuh"

constexpr int kPerWord = kWordBytes / kElementBytes;
constexpr int kPerQuad = 4 / kElementBytes;
using Word = Bytes<kWordBytes>;
using Bits = Bytes<kElementBytes>::Word;

DEVICE const u8* run_of_x(const Element* tile, u32 run) {
  return (tile + walk(run, LoadExtents{}, LoadStrides{}))->bytes;
}

DEVICE void prefetch(const Element* tile) {
  constexpr u32 kLinesPerRun = (kLoadedBytes + 126) / 128 + 1;
#pragma unroll 1
  for (u32 first = 0; first < kLoadedRuns * kLinesPerRun; first += kThreads) {
    u32 run = first + threadIdx.x;
    if (run >= kLoadedRuns * kLinesPerRun) break;
    const u32 within = smaller(take_digit(run, kLinesPerRun) * 128, kLoadedBytes - 1);
    prefetch_line(run_of_x(tile, run) + within);
  }
}

// `origin` is the place of the tile's first element.
DEVICE void stage(const Element* tile, u32 origin) {
#pragma unroll 4
  for (u32 first = 0; first < kLoadedRuns * kPiecesPerRun; first += kThreads) {
    u32 run = first + threadIdx.x;
    if (run >= kLoadedRuns * kPiecesPerRun) break;
    const int byte = take_digit(run, kPiecesPerRun) * kPieceBytes;
    const u32 place = origin + walk(run, LoadExtents{}, LoadPlaces{});
    const int from_start = byte - int(place % kPieceBytes);
    if (from_start < kLoadedBytes) {
      copy_part_async<kPieceBytes>(place + from_start, run_of_x(tile, run) + from_start,
                                   smaller(kLoadedBytes - from_start, kPieceBytes));
    }
  }
  commit_copies();
}

// `places` are those of its elements, which are out of order by `turn` within each 4 bytes.
DEVICE Word word_at(const u32 (&places)[kPerWord], u32 offset, u32 turn) {
  Word word;
#pragma unroll
  for (int quad = 0; quad < kWordBytes / 4; ++quad) {
    Bits elements[kPerQuad];
#pragma unroll
    for (int i = 0; i < kPerQuad; ++i)
      elements[i] = in_shared<Bits>(places[quad * kPerQuad + i] + offset);
    u32 all = elements[0];
    if constexpr (kPerQuad > 1) all = __byte_perm(all, elements[1], kPerQuad == 2 ? 0x5410 : 0x40);
    if constexpr (kPerQuad > 2)
      all = __byte_perm(all, __byte_perm(elements[2], elements[3], 0x40), 0x5410);
    word.words[quad] = __funnelshift_l(all, all, turn * kElementBytes * 8);
  }
  return word;
}

// `number` counts the words of a slab.
DEVICE void store_word_of_each_slab(Element* tile, u32 origin, Ends ends, u32 number) {
  const u32 word = take_digit(number, kSlabWords);
  Element* const start = tile + walk(number, SlabExtents{}, SlabStrides{});
  const int position =
      word * kPerWord + (kWordBytes - misalignment(start, kWordBytes)) % kWordBytes / kElementBytes;
  const int step_in_slab = walk(number, SlabExtents{}, SlabSteps{});
  // With kRotates, lanes start at different elements of their words, and so in different banks.
  const u32 turn = kRotates ? threadIdx.x % 32 / (32 / kPerQuad) : 0;
  u32 places[kPerWord];
#pragma unroll
  for (int i = 0; i < kPerWord; ++i) {
    places[i] =
        origin + walk(number, SlabExtents{}, SlabPlaces{}) +
        walk(position + i / kPerQuad * kPerQuad + (i + turn) % kPerQuad, RunExtents{}, RunPlaces{});
  }
  const auto exists = [&](int slab) {
    return step_in_slab + slab * kStepsPerSlab < kStackedSteps &&
           position + slab * kSlabPositions + kPerWord <= kStoredElements;
  };
  const auto store = [&](int slab) {
    const Word word = word_at(places, slab * kSlabPlace, turn);
    Element* const to = start + position + Index(slab) * kSlabStride;
    if (ends.has_sector_of(to, position + slab * kSlabPositions)) word.store(to);
  };
  if (!exists(0)) return;
  // Only the last two can then be past the tile.
#pragma unroll
  for (int slab = 0; slab < kSlabs; ++slab) {
    if (slab + 2 < kSlabs || exists(slab)) store(slab);
  }
}

// A run shares its first word and its last with its neighbours. A thread takes one of the two.
DEVICE void store_ends(Element* tile, u32 origin, Ends ends) {
#pragma unroll 1
  for (u32 first = 0; first < kStoredRuns * 2; first += kThreads) {
    u32 run = first + threadIdx.x;
    const bool is_tail = take_digit(run, 2);
    if (run >= kStoredRuns || !(is_tail ? ends.has_end : ends.has_start)) continue;
    Element* const start = tile + walk(run, StoreExtents{}, StoreStrides{});
    const int skipped =
        misalignment(start + (is_tail ? kStoredElements : 0), kWordBytes) / kElementBytes;
    const int count = is_tail ? skipped : (kPerWord - skipped) % kPerWord;
#pragma unroll
    for (int i = 0; i < kPerWord - 1; ++i) {
      const int position = is_tail ? kStoredElements - 1 - i : i;
      if (i >= count) continue;
      *reinterpret_cast<Bits*>(start + position) =
          in_shared<Bits>(origin + walk(run, StoreExtents{}, StorePlaces{}) +
                          walk(position, RunExtents{}, RunPlaces{}));
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    KERNEL(const __grid_constant__ Operands op AND_GIVEN) {
  __builtin_assume(threadIdx.x < kThreads);
  const Element* x = tile_of_x(op, blockIdx.x);
  Element* y = tile_of_y(op, blockIdx.x);
  const u32 origin = shared_memory() + misalignment(x, kPieceBytes);
  if (blockIdx.x < kFirstWave) prefetch(x);
  follow_previous_grid();
  stage(x, origin);
  wait_for_copies<0>();
  __syncthreads();
  let_next_grid_start();
  const Ends ends(blockIdx.x);
#pragma unroll 1
  for (u32 first = 0; first < kSlabRuns * kSlabWords; first += kThreads) {
    if (first + threadIdx.x < kSlabRuns * kSlabWords)
      store_word_of_each_slab(y, origin, ends, first + threadIdx.x);
  }
  if (!kStoresAreAligned && (ends.has_start || ends.has_end)) store_ends(y, origin, ends);
}
