// A product of at most 16 rows, whose time is that of reading B once.
//
// A block has kOctets times 8 of B's columns, and its warps take turns at the steps of the
// reduction. Both operands go from global memory straight to registers, 16 bytes to a lane: the
// order of the reduction is free as long as A and B agree on it. Lane 4g + q has pieces q and q + 4
// of a step, for one column of each octet. The warps' sums are added in a fixed order.
// Where there are fewer rows than kMostRows, the others repeat the first and are not stored.
//
// The constants come from src/targets/gpu/skinny.cpp.
#include "templates/cuda/common/chains.cuh"
#include "templates/cuda/common/ptx_mma.cuh"
#include "templates/cuda/epilogue/epilogue.cuh"
#include "templates/cuda/product/lines.cuh"

constexpr int kThreads = 32 * kWarps;
constexpr int kTileN = 8 * kOctets;
constexpr int kPiece = 16 / kElementBytes;
constexpr bool kFma = kType == kF32 && !kTf32;
using Piece = Vector<kType, kPiece>;

// Two to a step.
struct HalfStep {
  DEVICE HalfStep(int batch, int i)
      : step((batch * kBatch + i / 2) * kWarps + threadIdx.x / 32),
        within((i % 2 * 4 + threadIdx.x % 4) * kPiece),
        exists(kSteps % (kBatch * kWarps) == 0 || step < kSteps) {}

  int step, within;
  bool exists;
};

template <class View>
DEVICE Piece load_piece(const Element* operand, const Part& part, Index row_number, int within,
                        const HalfStep& at, u32 padding) {
  const Row<View> row(row_number < View::kRows ? row_number : 0);
  const Tap<View> tap(at.step, within, part.group);
  Piece piece = Piece::filled(padding);
  if (at.exists && tap.is_in(row))
    piece.load(operand + (offset_of<View>(part) + row.offset + tap.offset));
  return piece;
}

// Transposed, which only f32 is, a lane reads 4 columns at each of 4 positions.
DEVICE void load_b(Piece (&columns)[kOctets], const Operands& op, const Part& part,
                   Index first_line, const HalfStep& at) {
  const int g = threadIdx.x % 32 / 4;
  Piece loaded[kOctets];
#pragma unroll
  for (int i = 0; i < kOctets; ++i) {
    const int line = kTransposedB ? at.within + i : i * 8 + g;
    const int along = kTransposedB ? g * 4 : at.within;
    if constexpr (kPacked) {
      loaded[i] = Piece::filled(0);
      const Element* lines = packed_lines(op, part, at.step, first_line);
      if (at.exists) loaded[i].load(lines + swizzled(line, along * kElementBytes) / kElementBytes);
    } else {
      loaded[i] = load_piece<B>(op.b, part, first_line + (kTransposedB ? along : line),
                                kTransposedB ? line : along, at, 0);
    }
  }
#pragma unroll
  for (int i = 0; i < 4 * kOctets; ++i) {
    columns[i / 4].words[i % 4] =
        kTransposedB ? loaded[i % 4 % kOctets].words[i / 4] : loaded[i / 4].words[i % 4];
  }
}

// Shared memory holds [warp][row][column].
DEVICE u32 partial_sum(u32 warp, u32 row, u32 column) {
  return shared_memory() + ((warp * kMostRows + row) * kTileN + column) * 4;
}

class FmaSums {
 public:
  DEVICE void add(const Operands& op, const Part& part, const HalfStep& at,
                  const Piece (&b)[kOctets]) {
#pragma unroll
    for (int row = 0; row < kMostRows; ++row) {
      const Piece a = load_piece<A>(op.a, part, row, at.within, at, 0);
#pragma unroll
      for (int i = 0; i < kPiece * kOctets; ++i) {
        values[row][i % kOctets] += a[i / kOctets] * b[i % kOctets][i / kOctets];
      }
    }
  }

  DEVICE void hand_in() {
    const u32 g = threadIdx.x % 32 / 4;
#pragma unroll
    for (int i = 0; i < kMostRows * kOctets; ++i) {
      Sum sum = values[i / kOctets][i % kOctets];
      sum += __shfl_xor_sync(~0U, sum, 1);
      sum += __shfl_xor_sync(~0U, sum, 2);
      const u32 column = kTransposedB ? g * 4 + i % kOctets : i % kOctets * 8 + g;
      if (threadIdx.x % 4 == 0) {
        store_shared(partial_sum(threadIdx.x / 32, i / kOctets, column), {bits_of(sum)});
      }
    }
  }

  Sum values[kMostRows][kOctets] = {};
};

class MmaSums {
 public:
  DEVICE void add(const Operands& op, const Part& part, const HalfStep& at,
                  const Piece (&b)[kOctets]) {
    const int g = threadIdx.x % 32 / 4;
    const u32 zero = op.padding();
    const Piece upper = load_piece<A>(op.a, part, g, at.within, at, zero);
    const Piece lower =
        kMostRows > 8 ? load_piece<A>(op.a, part, g + 8, at.within, at, zero) : upper;
#pragma unroll
    for (int word = 0; word < 4; word += 2) {
      const u32 a[] = {mma_operand(upper.words[word]), mma_operand(lower.words[word]),
                       mma_operand(upper.words[word + 1]), mma_operand(lower.words[word + 1])};
      const u32 zeros[] = {zero, zero, zero, zero};
#pragma unroll
      for (int i = 0; i < kOctets; ++i) {
        const u32 column[] = {mma_operand(b[i].words[word]), mma_operand(b[i].words[word + 1])};
        mma(values[i], a, column);
        if constexpr (kQuantized) mma(of_zero_point_[i], zeros, column);
      }
    }
  }

  DEVICE void hand_in() const {
#pragma unroll
    for (int i = 0; i < 4 * kOctets; ++i) {
      const u32 row = i / 2 % 2 * 8 + threadIdx.x % 32 / 4;
      const Sum sum = values[i / 4][i % 4] - of_zero_point_[i / 4][i % 4];
      const u32 column = i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
      if (row < kMostRows) store_shared(partial_sum(threadIdx.x / 32, row, column), {bits_of(sum)});
    }
  }

  Sum values[kOctets][4] = {};

 private:
  Sum of_zero_point_[kOctets][4] = {};
};

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    KERNEL(const __grid_constant__ Operands op AND_GIVEN) {
  __builtin_assume(threadIdx.x < kThreads);
  const Index first_line = Index(blockIdx.x % kColumnTiles) * kTileN;
  const Part part{Index(blockIdx.x / kColumnTiles / kGroups),
                  Index(blockIdx.x / kColumnTiles % kGroups)};
  // A thread finishes outputs of one column.
  const Index line = first_line + threadIdx.x % kTileN;
  const Index column = kPacked && !kTransposedB ? permuted(line) : line;
  const Index channel = part.group * Y::kChannels + column;

  Piece b[2 * kBatch][kOctets];
  const auto load_batch = [&](int batch) {
#pragma unroll
    for (int i = 0; i < 2 * kBatch; ++i) load_b(b[i], op, part, first_line, HalfStep(batch, i));
  };
  if constexpr (kPacked) load_batch(0);
  follow_previous_grid();
  if constexpr (!kPacked) load_batch(0);
  const FetchedChannel fetched(op, channel);

  Either<kFma, FmaSums, MmaSums> sums;
  constexpr int kBatches = ceil_div(kSteps, kBatch * kWarps);
  // With FMAs, four lanes share a step.
  constexpr int kBatchTerms = kBatch * kStepDepth / (kFma ? 4 : 1);
  Chains<decltype(sums.values), kFma ? kLongestFmaChain : kLongestMmaChain,
         1LL * kBatches * kBatchTerms>
      chains;
#pragma unroll 1
  for (int batch = 0; batch < kBatches; ++batch) {
    chains.make_room(sums.values, kBatchTerms);
    // Each register is loaded again as soon as it has been used.
#pragma unroll
    for (int i = 0; i < 2 * kBatch; ++i) {
      sums.add(op, part, HalfStep(batch, i), b[i]);
      if (batch + 1 < kBatches) load_b(b[i], op, part, first_line, HalfStep(batch + 1, i));
    }
  }
  let_next_grid_start();
  chains.collect(sums.values);
  sums.hand_in();
  __syncthreads();

  const Channel constants = fetched.arrived(op);
  const Quantizer quantize(op.quantization);
#pragma unroll
  for (int first = 0; first < kMostRows; first += kThreads / kTileN) {
    const u32 row = first + threadIdx.x / kTileN;
    if (row >= A::kRows) break;
    const Outputs<1> output(op, OutputRow::of(part, row), channel,
                            columns_left(part.group, column));
    Sum sum = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      u32 bits;
      load_shared<1>(&bits, partial_sum(warp, row, threadIdx.x % kTileN));
      sum += sum_of(bits);
    }
    output.store(op, quantize, &sum, &constants);
  }
}
