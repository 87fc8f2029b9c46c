// A product of floats with few rows or few columns, whose time is that of reading its operands.
// They may lie in any orientation, at any alignment.
//
// A block takes all the rows of the short operand, and kLongRows of the long one, through one slice
// of the reduction. Its warps share out those rows in bands of 16, and take turns at the positions.
// They read single elements from a stage, in the order of an mma's fragments: memory is so much
// slower that nothing wider is needed. The warps' sums are added in a fixed order.
//
// The constants come from src/targets/gpu/thin.cpp.
#include "templates/cuda/common/chains.cuh"
#include "templates/cuda/common/ptx_mma.cuh"
#include "templates/cuda/epilogue/epilogue.cuh"
#include "templates/cuda/product/strip.cuh"

constexpr int kThreads = 32 * kWarpsM * kWarpsK;
using Long = Strip<Either<kLongIsB, B, A>, LongShape, kThreads, Fetch::whole_line>;
using Short = Strip<Either<kLongIsB, A, B>, ShortShape, kThreads,
                    kSharesShort ? Fetch::through_l1 : Fetch::whole_line>;

constexpr int kLongRows = 16 * kBands * kWarpsM;
constexpr int kWordDepth = 4 / kElementBytes;
constexpr int kTurnDepth = 8 * kWordDepth;
constexpr int kTurns = kDepth / (kTurnDepth * kWarpsK);  // Of a warp, in a step.
constexpr int kLastDepth = kReduction - (kSteps - 1) * kDepth;
constexpr bool kFma = kType == kF32;

// After the last step, shared memory holds [warp][short row][long row], and then the channels.
constexpr int kSumsPitch = kLongRows + 4;
constexpr u32 kChannelOffset = kWarpsK * Short::kRows * kSumsPitch * 4;
constexpr int kColumns = kLongIsB ? Long::kRows : Short::kRows;
static_assert(kChannelOffset + kColumns * sizeof(Channel) <= kSharedBytes);

DEVICE u32 warp_k() {
  return threadIdx.x / 32 / kWarpsM;
}

// Lane 4g + q has rows g and g + 8 of each band.
DEVICE u32 long_row(int band, int half) {
  return (threadIdx.x / 32 % kWarpsM * kBands + band) * 16 + half * 8 + threadIdx.x % 32 / 4;
}

DEVICE float& partial_sum(u32 warp, u32 short_row, u32 long_row) {
  return in_shared<float>(shared_memory() +
                          ((warp * Short::kRows + short_row) * kSumsPitch + long_row) * 4);
}

// Reads words q and q + 4 of one turn's positions. Of those, `depth` exist.
struct Turn {
  template <class Operand>
  DEVICE u32 word(const Operand& operand, u32 row, int late) const {
    const int position = (threadIdx.x % 4 + 4 * late) * kWordDepth;
    return Operand::word_at(stage + operand.place(row, first + position),
                            depth >= kTurnDepth ? kWordDepth : depth - position);
  }

  DEVICE void load_band(u32 (&words)[4], const Long& operand, int band) const {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      words[i] = i % 2 * 8 < Long::kRows ? word(operand, long_row(band, i % 2), i / 2) : 0;
  }

  u32 stage, first;
  int depth;
};

struct FmaSums {
  DEVICE void add(const Long& many, const Short& few, const Turn& turn) {
    u32 a[kBands][4];
#pragma unroll
    for (int band = 0; band < kBands; ++band) turn.load_band(a[band], many, band);
#pragma unroll
    for (int i = 0; i < 2 * Short::kRows; ++i) {
      const float b = __uint_as_float(turn.word(few, i / 2, i % 2));
#pragma unroll
      for (int j = 0; j < 2 * kBands; ++j) {
        if (j % 2 * 8 < Long::kRows)
          values[j / 2][i / 2][j % 2] += __uint_as_float(a[j / 2][i % 2 * 2 + j % 2]) * b;
      }
    }
  }

  // Four lanes have parts of the same two sums.
  DEVICE void hand_in() const {
    const u32 half = threadIdx.x % 2;
#pragma unroll
    for (int i = 0; i < kBands * Short::kRows; ++i) {
      const float* pair = values[i / Short::kRows][i % Short::kRows];
      float sum = (half ? pair[1] : pair[0]) + __shfl_xor_sync(~0U, half ? pair[0] : pair[1], 1);
      sum += __shfl_xor_sync(~0U, sum, 2);
      if (threadIdx.x % 4 < 2)
        partial_sum(warp_k(), i % Short::kRows, long_row(i / Short::kRows, half)) = sum;
    }
  }

  float values[kBands][Short::kRows][2] = {};
};

struct MmaSums {
  static constexpr int kOctets = ceil_div(Short::kRows, 8);

  DEVICE void add(const Long& many, const Short& few, const Turn& turn) {
    u32 b[kOctets][2];
#pragma unroll
    for (int i = 0; i < 2 * kOctets; ++i)
      b[i / 2][i % 2] = turn.word(few, i / 2 * 8 + threadIdx.x % 32 / 4, i % 2);
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      u32 a[4];
      turn.load_band(a, many, band);
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) mma(values[band][octet], a, b[octet]);
    }
  }

  DEVICE void hand_in() const {
#pragma unroll
    for (int i = 0; i < kBands * kOctets * 4; ++i) {
      const int band = i / 4 / kOctets;
      const u32 short_row = i / 4 % kOctets * 8 + threadIdx.x % 4 * 2 + i % 2;
      if (short_row < Short::kRows)
        partial_sum(warp_k(), short_row, long_row(band, i / 2 % 2)) =
            values[band][i / 4 % kOctets][i % 4];
    }
  }

  float values[kBands][kOctets][4] = {};
};

using Sums = Either<kFma, FmaSums, MmaSums>;

struct Block {
  DEVICE Block() {
    u32 number = blockIdx.x;
    first_long_row = take_digit(number, kLongTiles) * kLongRows;
    slice = take_digit(number, kSlices);
    part.group = take_digit(number, kGroups);
    part.sample = kSamples > 1 ? number : 0;
    steps = kSteps % kSlices == 0 ? kBlockSteps : smaller(kBlockSteps, kSteps - first_step());
  }

  DEVICE Index first_step() const { return slice * kBlockSteps; }
  DEVICE int depth_of(u32 step) const {
    return first_step() + Index(step) == kSteps - 1 ? kLastDepth : kDepth;
  }
  DEVICE Index first_column() const { return kLongIsB ? first_long_row : 0; }

  Part part;
  Index first_long_row, slice;
  u32 steps;
};

DEVICE void multiply(Sums& sums, const Long& many, const Short& few, u32 stage, int depth) {
  const auto first_of = [](int turn) { return int((turn * kWarpsK + warp_k()) * kTurnDepth); };
  if (depth == kDepth) {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn)
      sums.add(many, few, {stage, u32(first_of(turn)), kTurnDepth});
  } else {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int left = kLastDepth - turn * kWarpsK * kTurnDepth;
      if (left >= kWarpsK * kTurnDepth) {
        sums.add(many, few, {stage, u32(first_of(turn)), kTurnDepth});
      } else if (left > 0 && first_of(turn) < kLastDepth) {
        sums.add(many, few, {stage, u32(first_of(turn)), kLastDepth - first_of(turn)});
      }
    }
  }
}

// Threads follow y's memory.
DEVICE void finish(const Operands& op, const Block& block) {
  constexpr int kOutputs = Long::kRows * Short::kRows;
  constexpr bool kAlongLong = kLongIsB == (Y::kStrideC == 1);
  const Quantizer quantize(op.quantization);
#pragma unroll 4
  for (int first = 0; first < kOutputs; first += kThreads) {
    const u32 number = first + threadIdx.x;
    if (number >= kOutputs) break;
    const u32 along = kAlongLong ? number % Long::kRows : number / Short::kRows;
    const u32 across = kAlongLong ? number / Long::kRows : number % Short::kRows;
    const Index row = kLongIsB ? across : block.first_long_row + along;
    const u32 column = kLongIsB ? along : across;
    OutputRow output_row = OutputRow::of(block.part, row);
    output_row.offset += block.slice * kSliceStride;
    const Index own = block.first_column() + column;
    const Outputs<1> output(op, output_row, block.part.group * Y::kChannels + own,
                            row < Y::kRows ? Y::kChannels - own : 0);
    Sum sum = 0;
#pragma unroll
    for (int warp = 0; warp < kWarpsK; ++warp) sum += partial_sum(warp, across, along);
    output.store(op, quantize, &sum,
                 &in_shared<Channel>(shared_memory() + kChannelOffset + column * sizeof(Channel)));
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    KERNEL(const __grid_constant__ Operands op AND_GIVEN) {
  __builtin_assume(threadIdx.x < kThreads);
  constexpr u32 kLookahead = kStages == kBlockSteps ? kStages : kStages - 1;
  const Block block;
  const Long many(kLongIsB ? op.b : op.a, block.part, block.first_long_row, block.first_step());
  const Short few(kLongIsB ? op.a : op.b, block.part, 0, block.first_step());
  const auto stage_of = [](u32 step) { return shared_memory() + step % kStages * kStageBytes; };
  const auto load = [&](u32 step) {
    if (step < block.steps && block.first_step() + Index(step) + 2 < kSteps) {
      many.load_inner(stage_of(step), step);
      few.load_inner(stage_of(step), step);
    } else if (step < block.steps) {
      many.load(stage_of(step), step, block.depth_of(step));
      few.load(stage_of(step), step, block.depth_of(step));
    }
    commit_copies();
  };

  if (int(blockIdx.x) < kEarlyBlocks) {
#pragma unroll 1
    for (u32 step = 0; step < min(kLookahead, block.steps); ++step) {
      many.prefetch(step, block.depth_of(step));
      if (block.first_long_row == 0) few.prefetch(step, block.depth_of(step));
    }
  }
  follow_previous_grid();
#pragma unroll 1
  for (u32 step = 0; step < kLookahead; ++step) load(step);
  constexpr int kOwnColumns = ceil_div(kColumns, kThreads);
  FetchedChannel fetched[kOwnColumns];
#pragma unroll
  for (int i = 0; i < kOwnColumns; ++i) {
    fetched[i] = FetchedChannel(op, block.part.group * Y::kChannels + block.first_column() +
                                        min(i * kThreads + threadIdx.x, u32(kColumns - 1)));
  }

  Sums sums;
  constexpr int kStepTerms = kTurns * (kFma ? 2 : kTurnDepth);
  Chains<decltype(sums.values), kFma ? kLongestFmaChain : kLongestMmaChain,
         1LL * kBlockSteps * kStepTerms>
      chains;
#pragma unroll 1
  for (u32 step = 0; step < block.steps; ++step) {
    chains.make_room(sums.values, kStepTerms);
    wait_for_copies<kLookahead - 1>();
    __syncthreads();
    if constexpr (kLookahead < kBlockSteps) {
      load(step + kLookahead);
    } else {
      commit_copies();
    }
    multiply(sums, many, few, stage_of(step), block.depth_of(step));
  }
  let_next_grid_start();
  chains.collect(sums.values);
  __syncthreads();
  sums.hand_in();
#pragma unroll
  for (int i = 0; i < kOwnColumns; ++i) {
    const u32 column = i * kThreads + threadIdx.x;
    if (column < kColumns)
      in_shared<Channel>(shared_memory() + kChannelOffset + column * sizeof(Channel)) =
          fetched[i].arrived(op);
  }
  __syncthreads();
  finish(op, block);
}
