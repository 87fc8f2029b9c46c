// Adds up the partial sums that a product left in the workspace, and takes them through the
// epilogue.
//
// A is a view of those sums. An output has one in each slice and at each tap of A's window, whose
// taps are neighbouring channels. A team of threads shares them out, and adds in a fixed order.
//
// The constants come from src/targets/gpu/partial_sums.cpp.
#include "templates/cuda/epilogue/epilogue.cuh"

constexpr int kItems = kThreads / kTeam;  // Of a block. An item is kWidth columns of a row.
constexpr int kTerms = kSlices * A::kTaps;
using Sums = Vector<kF32, kWidth>;

struct Item {
  DEVICE explicit Item(Count number) {
    constexpr Index kVectors = (Y::kChannels - 1) / kWidth + 1;
    if constexpr (A::kStrideC == 1) column = take_digit(number, kVectors) * kWidth;
    row = take_digit(number, Y::kRows);
    if constexpr (A::kStrideC != 1) column = take_digit(number, kVectors) * kWidth;
    part.group = take_digit(number, kGroups);
    part.sample = number;
  }

  Part part;
  Index row, column;
};

DEVICE Sums load_term(const Operands& op, const Item& item, u32 term) {
  const Row<A> row(item.row);
  const Index tap = term % A::kTaps;
  const Index down = tap / A::kKernelW * A::kDilationH;
  const Index across = tap % A::kKernelW * A::kDilationW;
  Sums sums = Sums::filled(0);
  if (term < kTerms && in_image<A>(row.top + down, row.left + across)) {
    sums.load(reinterpret_cast<const u32*>(op.a) +
              (offset_of<A>(item.part) + Index(term / A::kTaps) * kSliceStride + row.offset +
               down * A::kStrideH + across * A::kStrideW +
               (item.column * A::kTaps + tap) * A::kStrideC));
  }
  return sums;
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    KERNEL(const __grid_constant__ Operands op AND_GIVEN) {
  __builtin_assume(threadIdx.x < kThreads);
  const u32 member = threadIdx.x / kItems;
  const Count number = Count(blockIdx.x) * kItems + threadIdx.x % kItems;
  const bool exists = number < kWork;
  const Item item(exists ? number : 0);
  const Index channel = item.part.group * Y::kChannels + item.column;
  follow_previous_grid();

  constexpr int kOwnTerms = kTerms > 0 ? ceil_div(kTerms, kTeam) : 1;
  Sums terms[kOwnTerms];
#pragma unroll
  for (int i = 0; i < kOwnTerms; ++i) terms[i] = load_term(op, item, i * kTeam + member);
  FetchedChannel fetched[kWidth];
#pragma unroll
  for (int i = 0; i < kWidth; ++i) fetched[i] = FetchedChannel(op, channel + i);
  const Outputs<kWidth> outputs(op, OutputRow::of(item.part, item.row), channel,
                                exists && member == 0 ? Y::kChannels - item.column : 0);
  let_next_grid_start();
  float sums[kWidth] = {};
#pragma unroll
  for (int i = 0; i < kOwnTerms * kWidth; ++i) sums[i % kWidth] += terms[i / kWidth][i % kWidth];

  if constexpr (kTeam > 1) {
    const u32 own = shared_memory() + threadIdx.x * sizeof(Sums);
    store_shared(own, Sums::of(sums).words);
    __syncthreads();
    if (member > 0) return;
#pragma unroll
    for (int other = 1; other < kTeam; ++other) {
      Sums theirs;
      load_shared<kWidth>(theirs.words, own + other * kItems * sizeof(Sums));
#pragma unroll
      for (int i = 0; i < kWidth; ++i) sums[i] += theirs[i];
    }
  }
  Channel channels[kWidth];
#pragma unroll
  for (int i = 0; i < kWidth; ++i) channels[i] = fetched[i].arrived(op);
  outputs.store(op, Quantizer(op.quantization), sums, channels);
}
