// Convolution with FMAs and lanes along the pixels, for nchw layers whose groups have few inputs or
// few filters. A product would pad both to 32.
//
// A thread computes kFilters filters of one group at kPixels pixels, which are a warp apart, so
// that each load and store of a warp is one run. Inputs and weights both come through L1. Packed
// weights are [group][tap][input channel][filter], with kPackedFilters filters.
//
// The constants come from src/operations/conv2d/cuda/planar.cpp.
#include "templates/cuda/common/chains.cuh"
#include "templates/cuda/epilogue/epilogue.cuh"

using Sums = Sum[kPixels][kFilters];
constexpr int kWeightAccess = smaller(kFilters & -kFilters, 16 / kElementBytes);

struct Work {
  DEVICE Work() {
    u32 number = blockIdx.x;
    first_filter = take_digit(number, kPackedFilters / kFilters) * kFilters;
    first_row = take_digit(number, kRowTiles) * (kThreads * kPixels) +
                threadIdx.x / 32 * (32 * kPixels) + threadIdx.x % 32;
    part = {0, Index(number)};
  }

  DEVICE Index row(int pixel) const { return first_row + 32 * pixel; }

  Part part;
  Index first_filter, first_row;
};

DEVICE void add_term(Sums& sums, const Sum (&inputs)[kPixels], const Element* weights) {
#pragma unroll
  for (int first = 0; first < kFilters; first += kWeightAccess) {
    Vector<kWeightType, kWeightAccess> vector;
    vector.load(weights + first);
#pragma unroll
    for (int i = 0; i < kPixels * kWeightAccess; ++i) {
      sums[i % kPixels][first + i / kPixels] += inputs[i % kPixels] * vector[i / kPixels];
    }
  }
}

DEVICE void convolve(Sums& sums, const Operands& op, const Work& work, const Element* weights) {
  Row<A> rows[kPixels];
  const Element* corners[kPixels];
#pragma unroll
  for (int i = 0; i < kPixels; ++i) {
    rows[i] = Row<A>(work.row(i) < A::kRows ? work.row(i) : 0);
    corners[i] = op.a + (offset_of<A>(work.part) + rows[i].offset);
  }
  Chains<Sums, kLongestFmaChain, 1LL * A::kTaps * A::kChannels> chains;
#pragma unroll kUnrolledRows
  for (Index r = 0; r < A::kTaps / A::kKernelW; ++r) {
#pragma unroll kUnrolledColumns
    for (Index s = 0; s < A::kKernelW; ++s) {
      constexpr Index kKernelH = A::kTaps / A::kKernelW / A::kKernelD;
      const Index deep = A::kKernelD > 1 ? r / kKernelH * A::kDilationD : 0;
      const Index down = (A::kKernelD > 1 ? r % kKernelH : r) * A::kDilationH;
      const Index across = s * A::kDilationW;
      const Index offset = deep * A::kStrideD + down * A::kStrideH + across * A::kStrideW;
      const Element* of_tap = weights + (r * A::kKernelW + s) * A::kChannels * kPackedFilters;
      chains.add_each<A::kChannels, 1, kUnrolledChannels>(sums, [&](Index c) {
        Sum inputs[kPixels];
#pragma unroll
        for (int i = 0; i < kPixels; ++i) {
          const bool inside = in_depth<A>(rows[i].front + deep) &&
                              in_image<A>(rows[i].top + down, rows[i].left + across);
          inputs[i] = value_of<kType>(inside ? corners[i][offset + c * A::kStrideC] : 0);
        }
        add_term(sums, inputs, of_tap + c * kPackedFilters);
      });
    }
  }
  chains.collect(sums);
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    KERNEL(const __grid_constant__ Operands op AND_GIVEN) {
  __builtin_assume(threadIdx.x < kThreads);
  constexpr Index kTerms = A::kTaps * A::kChannels;
  const Work work;
  const Element* weights = op.b + (work.part.group * kTerms * kPackedFilters + work.first_filter);
#pragma unroll
  for (int first = 0; first < smaller(kTerms, 4 * kThreads); first += kThreads) {
    if (first + threadIdx.x < kTerms)
      prefetch_line(weights + (first + threadIdx.x) * kPackedFilters);
  }
  follow_previous_grid();
  const Index first_channel = work.part.group * Y::kChannels + work.first_filter;
  // Each lane fetches one filter's channel, which saves registers for the sums.
  const FetchedChannel fetched(op, first_channel + threadIdx.x % 32 % kFilters);

  Sums sums = {};
  convolve(sums, op, work, weights);
  let_next_grid_start();

  const Channel own = fetched.arrived(op);
  const Quantizer quantize(op.quantization);
#pragma unroll
  for (int filter = 0; filter < kFilters; ++filter) {
    Channel channel{__shfl_sync(~0U, own.bias, filter)};
#pragma unroll
    for (int slot = 0; slot < kChannelOperands; ++slot)
      channel.operands[slot] = __shfl_sync(~0U, own.operands[slot], filter);
    const bool exists = Y::kChannels % kFilters == 0 || work.first_filter + filter < Y::kChannels;
    Outputs<1> outputs[kPixels];
#pragma unroll
    for (int i = 0; i < kPixels; ++i) {
      outputs[i] = {op, OutputRow::of(work.part, work.row(i)), first_channel + filter,
                    exists && work.row(i) < Y::kRows ? 1 : 0};
    }
#pragma unroll
    for (int i = 0; i < kPixels; ++i) outputs[i].store(op, quantize, &sums[i][filter], &channel);
  }
}
