// Like a Gather, for a matrix whose lines are contiguous in memory but too badly aligned for
// cp.async.
//
// The nine aligned pieces of 16 bytes that hold a line are copied as they are, the last of them to
// the stage's line ends. Once they have arrived, the eight threads of the line shift it into place.
// So loads run as far ahead as aligned ones do, and hold no registers.
#pragma once

#include "templates/cuda/product/gather.cuh"

template <class View, int kLines, bool kTransposed, bool kPermute>
class Realign {
 public:
  DEVICE Realign(const Element* operand, const Part& part, Index first_row, u32 /*padding*/)
      : base_(operand + offset_of<View>(part)), first_row_(first_row) {}

  DEVICE void load(Index step, u32 to, u32 line_ends) const {
    if (step + 2 < kSteps) {
      copy_lines<true>(step, to, line_ends);
    } else {
      copy_lines<false>(step, to, line_ends);
    }
  }

  // The whole warp calls this together, once its own copies are complete.
  DEVICE void settle(u32 lines, u32 line_ends) const {
    Bytes<16> pieces[kPasses];
    __syncwarp();
    for_each_line([&](int pass, u32 line) {
      const u32 next = own_byte() + 16;
      Bytes<16> low, high;
      load_shared<4>(low.words, lines + swizzled(line, own_byte()));
      load_shared<4>(high.words,
                     next < kLineBytes ? lines + swizzled(line, next) : line_ends + line * 16);
      pieces[pass] = shifted(low, high, misalignment(start_of(line)));
    });
    __syncwarp();
    for_each_line([&](int pass, u32 line) {
      store_shared(lines + swizzled(line, own_byte()), pieces[pass].words);
    });
  }

 private:
  static constexpr Fetch kFetch =
      known_or(View::kChannels, kMany) < kStepDepth ? Fetch::through_l1 : Fetch::whole_line;
  static constexpr int kLinesPerPass = kThreads / 8;
  static constexpr int kPasses = ceil_div(kLines, kLinesPerPass);

  static DEVICE u32 own_byte() { return threadIdx.x % 8 * 16; }

  template <class Visit>
  static DEVICE void for_each_line(const Visit& visit) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const u32 line = threadIdx.x / 8 + pass * kLinesPerPass;
      if ((pass + 1) * kLinesPerPass > kLines && line >= kLines) continue;
      if (is_loaded<kTransposed>(line, 0)) visit(pass, line);
    }
  }

  DEVICE Index row_of(u32 line) const {
    return first_row_ + (kTransposed ? line / kStepDepth * kStepDepth
                         : kPermute  ? permuted(line)
                                     : line);
  }

  // At the first step. Each further one is a multiple of 16 bytes on.
  DEVICE const Element* start_of(u32 line) const {
    return base_ + (Row<View>(row_of(line) < View::kRows ? row_of(line) : 0).offset +
                    Index(kTransposed ? line % kStepDepth : 0) * View::kStrideC);
  }

  // An inner step is followed by a whole one, so it may read a little past its lines.
  template <bool kInner>
  DEVICE void copy_piece(Index step, u32 line, int byte, u32 to) const {
    const Element* start = start_of(line);
    const int within = (byte - int(misalignment(start))) / kElementBytes;
    const Element* from = start + within + step * kStepDepth * View::kStrideC;
    const Index rows = View::kRows - row_of(line);
    const Index channels =
        View::kChannels - step * kStepDepth - Index(kTransposed ? line % kStepDepth : 0);
    const Index left = (kTransposed ? rows : channels) - within;
    const bool exists = rows > 0 && (kInner || channels > 0) && within < kStepDepth;
    if constexpr (kInner) {
      copy_async<16, kFetch>(to, from, exists && (!kTransposed || left > 0));
    } else {
      const int elements = exists && left > 0 ? min(left, Index(16 / kElementBytes)) : 0;
      copy_part_async<16, kFetch>(to, from, elements * kElementBytes);
    }
  }

  template <bool kInner>
  DEVICE void copy_lines(Index step, u32 to, u32 line_ends) const {
    for_each_line([&](int /*pass*/, u32 line) {
      copy_piece<kInner>(step, line, own_byte(), to + swizzled(line, own_byte()));
    });
    // The eight threads share out the ends of their lines.
#pragma unroll
    for (int first = 0; first < kPasses; first += 8) {
      const u32 line = threadIdx.x / 8 + (first + threadIdx.x % 8) * kLinesPerPass;
      if (line < kLines && is_loaded<kTransposed>(line, 0))
        copy_piece<kInner>(step, line, kLineBytes, line_ends + line * 16);
    }
  }

  const Element* base_;
  Index first_row_;
};
