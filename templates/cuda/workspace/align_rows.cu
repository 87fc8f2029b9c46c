// Copies an operand to the workspace as dense rows of channels, padded with zeros to whole pieces
// of 16 bytes. A product can then read it with TMA.
//
// A is a view of the operand whose rows are its pixels, and Y the copy, with the same rows. Each
// thread makes kEach pieces.
//
// The constants come from src/targets/gpu/aligned_copy.cpp.
#include "templates/cuda/common/operands.cuh"

constexpr int kPiece = 16 / kElementBytes;
constexpr Index kPieces = Y::kChannels / kPiece;  // Of a row.
using Piece = Vector<kType, kPiece>;

struct Spot {
  DEVICE const Element* source(const Operands& op) const {
    return op.a + (offset_of<A>(part) + Row<A>(row).offset + piece * kPiece * A::kStrideC);
  }
  DEVICE Element* copy(const Operands& op) const {
    return reinterpret_cast<Element*>(op.y) +
           (offset_of<Y>(part) + Row<Y>(row).offset + piece * kPiece);
  }
  DEVICE Index channels_left() const { return A::kChannels - piece * kPiece; }

  Part part;
  Index row, piece;
};

DEVICE Piece load_elements(const Operands& op, const Spot& spot, bool exists) {
  const Element* from = spot.source(op);
  Piece piece;
#pragma unroll
  for (int i = 0; i < kPiece; ++i)
    piece.set(i, exists && i < spot.channels_left() ? from[i * A::kStrideC] : 0);
  return piece;
}

// A piece is cut from two aligned ones, unless those could pass the end of the row.
DEVICE void copy_runs(const Operands& op) {
  Spot spots[kEach];
  Piece low[kEach], high[kEach];
  u32 offsets[kEach];
  const auto number_of = [](int i) {
    return (Count(blockIdx.x) * kEach + i) * kThreads + threadIdx.x;
  };
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    Count number = number_of(i);
    const bool exists = number < kWork;
    spots[i].piece = take_digit(number, kPieces);
    spots[i].part.group = take_digit(number, kGroups);
    spots[i].row = take_digit(number, A::kRows);
    spots[i].part.sample = number;
    const Element* from = spots[i].source(op);
    const bool is_inner = exists && spots[i].channels_left() >= 2 * kPiece;
    offsets[i] = is_inner ? misalignment(from) : 0;
    const u8* aligned = reinterpret_cast<const u8*>(from) - offsets[i];
    load_or_zero(high[i].words, aligned + 16, offsets[i] > 0);
    load_or_zero(low[i].words, aligned, is_inner);
  }
  Piece outer[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    outer[i] =
        load_elements(op, spots[i], number_of(i) < kWork && spots[i].channels_left() < 2 * kPiece);
  }
  let_next_grid_start();
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    Bytes<16> piece = shifted(low[i], high[i], offsets[i]);
#pragma unroll
    for (int word = 0; word < 4; ++word) piece.words[word] |= outer[i].words[word];
    if (number_of(i) < kWork) piece.store(spots[i].copy(op));
  }
}

// A block has kTilePieces of some rows. Lanes load along the rows, and store along the pieces.
DEVICE void copy_across(const Operands& op) {
  constexpr int kTileRows = kEach * kThreads / kTilePieces;
  constexpr int kPitch = kTilePieces | 1;
  u32 number = blockIdx.x;
  const Index first_piece = take_digit(number, (kPieces - 1) / kTilePieces + 1) * kTilePieces;
  const Index first_row = take_digit(number, (A::kRows - 1) / kTileRows + 1) * kTileRows;
  const Index group = take_digit(number, kGroups);
  const auto spot_at = [&](u32 row, u32 piece) {
    return Spot{{Index(number), group}, Index(first_row + row), Index(first_piece + piece)};
  };
  const auto place = [](u32 row, u32 piece) {
    return shared_memory() + (row * kPitch + piece) * 16;
  };
  Piece pieces[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const u32 own = i * kThreads + threadIdx.x;
    const Spot spot = spot_at(own % kTileRows, own / kTileRows);
    pieces[i] = load_elements(op, spot, spot.row < A::kRows);
  }
  let_next_grid_start();
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const u32 own = i * kThreads + threadIdx.x;
    store_shared(place(own % kTileRows, own / kTileRows), pieces[i].words);
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const u32 own = i * kThreads + threadIdx.x;
    const Spot spot = spot_at(own / kTilePieces, own % kTilePieces);
    load_shared<4>(pieces[i].words, place(own / kTilePieces, own % kTilePieces));
    if (spot.row < A::kRows && spot.piece < kPieces) pieces[i].store(spot.copy(op));
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    KERNEL(const __grid_constant__ Operands op AND_GIVEN) {
  __builtin_assume(threadIdx.x < kThreads);
  follow_previous_grid();
  if constexpr (known_or(A::kStrideC, 0) == 1) {
    copy_runs(op);
  } else {
    copy_across(op);
  }
}
