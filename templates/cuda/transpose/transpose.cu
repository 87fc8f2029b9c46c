// Moves a tensor one tile to a block.
//
// A staged tile is copied to shared memory in x's order, kLoadCount elements at a time. Threads
// then put together vectors of kStoreCount elements that are neighbours in y. With kPack > 1 each
// read is of a whole word, and feeds that many vectors. Any other tile is gathered straight from x.
//
// The first blocks prefetch their tiles while the previous grid ends, and with kAhead each block
// prefetches for a later one.
//
// The lists come from src/operations/transpose/cuda/launch.cpp.
#include "templates/cuda/transpose/ends.cuh"

using Piece = Bytes<kElementBytes * kPack>;
using Vector = Bytes<kElementBytes * kStoreCount>;

// Has L2 fetch each line of each of the tile's runs.
DEVICE void prefetch(const Element* tile) {
  constexpr u32 kLoadsPerLine = 128 / (kLoadCount * kElementBytes);
  constexpr u32 kLines = kLoads / kLoadsPerRun * kLinesPerRun;
#pragma unroll 1
  for (u32 first = 0; first < kLines; first += kThreads) {
    u32 run = first + threadIdx.x;
    if (run >= kLines) break;
    const u32 within = smaller(take_digit(run, kLinesPerRun) * kLoadsPerLine, kLoadsPerRun - 1);
    prefetch_line(tile + walk(run * kLoadsPerRun + within, LoadExtents{}, LoadStrides{}));
  }
}

// The 16-byte pieces of each 128 are permuted, so that a warp's reads meet in no bank.
DEVICE u32 place_of(u32 element) {
  const u32 byte = element * kElementBytes;
  return shared_memory() + (byte ^ (byte / kSwizzleBytes % 8 * 16));
}

DEVICE void stage(const Element* x) {
  copy_to_shared<kLoadCount * kElementBytes, kLoads, kThreads>(threadIdx.x, [&](u32 load) {
    return Transfer{place_of(load * kLoadCount), x + walk(load, LoadExtents{}, LoadStrides{})};
  });
  commit_copies();
}

// The axes of a vector are its "run": just y's innermost, unless that one is short or odd.
DEVICE void gather(Piece (&pieces)[kStoreCount], const Element* x, u32 unit) {
  const Index first = walk(unit, UnitExtents{}, UnitSources{});
  const u32 position = walk(unit, UnitExtents{}, UnitPositions{});
#pragma unroll
  for (u32 i = 0; i < kStoreCount; ++i) {
    const Index source = first + walk(position + i, RunExtents{}, RunSources{});
    if (kPadding > 0 && (position + i) % (kUnpadded + kPadding) >= kUnpadded) {
      pieces[i] = {};
    } else if constexpr (kStaged) {
      pieces[i] = Piece::at(&in_shared<u8>(place_of(source)));
    } else {
      pieces[i] = Piece::at(x + source);
    }
  }
}

// Element `which` of each piece.
DEVICE Vector vector_of(const Piece (&pieces)[kStoreCount], int which) {
  Vector vector = {};
#pragma unroll
  for (int byte = 0; byte < int(sizeof(Vector)); byte += smaller(kElementBytes, 4)) {
    const u32 word = pieces[byte / kElementBytes].words[byte % kElementBytes / 4];
    const u32 taken = kElementBytes == 1 ? 4 + which : 0x54 + which * 0x22;
    const u32 mask = kElementBytes == 1 ? 0xF : 0xFF;
    const u32 selector = (0x3210 & ~(mask << byte % 4 * 4)) | taken << byte % 4 * 4;
    u32& target = vector.words[byte / 4];
    target = kElementBytes >= 4 || byte % 4 == 0 ? word >> which * kElementBytes % 4 * 8
                                                 : __byte_perm(target, word, selector);
  }
  return vector;
}

extern "C" __global__ void __launch_bounds__(kThreads)
    KERNEL(const __grid_constant__ Operands op AND_GIVEN) {
  __builtin_assume(threadIdx.x < kThreads);
  const Element* x = tile_of_x(op, blockIdx.x);
  Element* y = tile_of_y(op, blockIdx.x);
  if (kFirstWave > 0 && blockIdx.x < kFirstWave) prefetch(x);
  follow_previous_grid();
  if constexpr (kStaged) {
    stage(x);
    const u32 later = blockIdx.x + kAhead;
    if (kAhead > 0 && later >= kFirstWave && later < gridDim.x) prefetch(tile_of_x(op, later));
    wait_for_copies<0>();
    __syncthreads();
  }

  const Ends ends(blockIdx.x);
  // Loads from x come a batch at a time, so that they are in flight together.
  constexpr u32 kPasses = ceil_div(known_or(kUnits, kMany), kThreads);
  constexpr u32 kBatch = kStaged ? 1 : smaller(kPasses, ceil_div(8, kStoreCount));
  constexpr int kUnroll = ceil_div(16, kBatch * kStoreCount);
#pragma unroll kUnroll
  for (u32 first = 0; first < kUnits; first += kBatch * kThreads) {
    Piece pieces[kBatch][kStoreCount];
    const auto unit = [&](u32 i) { return first + i * kThreads + threadIdx.x; };
    const auto exists = [&](u32 i) {
      return kUnits % (kBatch * kThreads) == 0 || unit(i) < kUnits;
    };
#pragma unroll
    for (u32 i = 0; i < kBatch; ++i) {
      if (exists(i)) gather(pieces[i], x, unit(i));
    }
    if (first == 0) let_next_grid_start();
#pragma unroll
    for (u32 i = 0; i < kBatch * kPack; ++i) {
      if (!exists(i / kPack)) continue;
      Element* to = y + (walk(unit(i / kPack), UnitExtents{}, UnitTargets{}) +
                         Index(i % kPack) * kPackStride);
      const int along = walk(unit(i / kPack), UnitExtents{}, UnitAlongs{}) + i % kPack * kPackAlong;
      if (ends.has_sector_of(to, along)) vector_of(pieces[i / kPack], i % kPack).store(to);
    }
  }
}
