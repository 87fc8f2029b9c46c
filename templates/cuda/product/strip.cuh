// One operand of thin_product.cu in a stage: some of its rows, through kDepth of the reduction.
//
// The strip keeps the order that it has in memory, as runs along the reduction or along the rows.
// The runs' pitch leaves the same remainder by 16 as their distance in memory. So aligned pieces
// of 16 bytes can be copied as they are, whatever the operand's alignment, and an element's place
// is still linear in its row and position. Short runs that adjoin are copied as one.
//
// `Shape` is a struct from src/targets/gpu/strip.cpp.
#pragma once

#include "templates/cuda/common/operands.cuh"

template <class View, class Shape, int kThreads, Fetch kFetch>
class Strip {
 public:
  static constexpr int kRows = Shape::kRows;

  DEVICE Strip(const Element* operand, const Part& part, Index first_row, Index first_step)
      : first_(operand + (offset_of<View>(part) + first_row * View::kRowStride +
                          first_step * kDepth * View::kStrideC)),
        offset_(Shape::kStartsAligned ? 0 : misalignment(first_)),
        rows_(View::kRows % kRows == 0 || View::kRows - first_row > kRows
                  ? kRows
                  : View::kRows - first_row) {
    for_each_piece(kDepth, [&](int pass, const Piece& piece) { whole_[pass] = piece; });
  }

  // Only `depth` positions of this step exist.
  DEVICE void load(u32 stage, u32 step, int depth) const {
    for_each_piece(depth, [&](int /*pass*/, const Piece& piece) {
      if (piece.bytes > 0)
        copy_part_async<16, kFetch>(stage + piece.place, source_of(piece, step),
                                    min(piece.bytes, 16));
    });
  }

  // Quicker, for a step that is followed by a whole one: it may read a little past its runs.
  DEVICE void load_inner(u32 stage, u32 step) const {
#pragma unroll
    for (const Piece& piece : whole_) {
      if (piece.bytes > 0)
        copy_async<16, kFetch>(stage + piece.place, source_of(piece, step), true);
    }
  }

  DEVICE void prefetch(u32 step, int depth) const {
    for_each_piece(depth, [&](int /*pass*/, const Piece& piece) {
      if (piece.bytes > 0) prefetch_line(source_of(piece, step));
    });
  }

  // Where an element is, from the start of a stage. A row past the last has the last one's.
  DEVICE u32 place(u32 row, u32 position) const {
    if (Shape::kIsRagged) row = min(row, u32(kRows - 1));
    return Shape::kOffset + offset_ + row * kRowBytes + position * kPositionBytes;
  }

  // The elements of a word of the reduction, of which only `count` exist.
  static DEVICE u32 word_at(u32 address, int count) {
    if constexpr (kElementBytes == 4) {
      return count > 0 ? in_shared<u32>(address) : 0;
    } else {
      const u32 word = Shape::kHasPairs
                           ? in_shared<u32>(address)
                           : __byte_perm(in_shared<u16>(address),
                                         in_shared<u16>(address + kPositionBytes), 0x5410);
      return count > 1 ? word : count > 0 ? word & 0xFFFF : 0;
    }
  }

 private:
  static constexpr u32 kRowBytes = Shape::kAlongDepth ? Shape::kPitch : kElementBytes;
  static constexpr u32 kPositionBytes = Shape::kAlongDepth ? kElementBytes : Shape::kPitch;
  static constexpr int kPieces = Shape::kCopiedRuns * Shape::kPiecesPerRun;

  struct Piece {
    u32 place;
    Index source;  // In elements, from the step's first.
    int bytes;     // From its start to the end of its run; none if it does not exist.
  };

  DEVICE const Element* source_of(const Piece& piece, u32 step) const {
    return opaque_global(first_ + Index(step) * kDepth * View::kStrideC) + piece.source;
  }

  template <class Visit>
  DEVICE void for_each_piece(int depth, const Visit& visit) const {
    const int runs = Shape::kAlongDepth ? rows_ : depth;
    int run_bytes = (Shape::kAlongDepth ? depth : rows_) * kElementBytes;
    if constexpr (Shape::kCopiedRuns == 1) run_bytes += (runs - 1) * Shape::kPitch;
#pragma unroll
    for (int pass = 0; pass * kThreads < kPieces; ++pass) {
      const u32 number = pass * kThreads + threadIdx.x;
      const u32 run = number / Shape::kPiecesPerRun;
      const Index source = Index(run) * (Shape::kAlongDepth ? View::kRowStride : View::kStrideC);
      // Eight lanes that ask for one line of L2 make one request.
      const int skipped =
          Shape::kLeadBytes == 0 ? 0 : misalignment(first_ + source, Shape::kLeadBytes);
      const int byte = number % Shape::kPiecesPerRun * 16 - skipped;
      const bool exists =
          ((pass + 1) * kThreads <= kPieces || number < kPieces) && int(run) < runs && byte > -16;
      visit(pass, {Shape::kOffset + offset_ + run * Shape::kPitch + byte,
                   source + byte / kElementBytes, exists ? run_bytes - byte : 0});
    }
  }

  const Element* first_;
  u32 offset_;
  int rows_;
  Piece whole_[ceil_div(kPieces, kThreads)];  // Of a step that has all its positions.
};
