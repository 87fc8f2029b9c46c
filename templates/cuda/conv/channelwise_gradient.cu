// The gradient of the weights with FMAs, for depthwise layers and groups with few inputs.
//
// An item is kLanes neighbouring filters, at one input channel and kTapsH x kTapsW taps. A block
// has kItems of them, and several threads for each, which take turns at the strips of its slice of
// the pixels. A strip is kStrip pixels of a scanline of dy. The threads' sums are then added in
// order through shared memory.
//
// A is x with its windows, B is dy, and Y has a row for each tap and channel.
//
// The constants come from src/operations/conv/cuda/channelwise_gradient.cpp.
#include "templates/cuda/common/chains.cuh"
#include "templates/cuda/epilogue/epilogue.cuh"

constexpr int kWalkers = kThreads / kItems;
constexpr int kInputs = kDepthwise ? kLanes : 1;
constexpr Index kKernelH = A::kTaps / A::kKernelD / A::kKernelW;
constexpr int kSums = kTapsH * kTapsW * kLanes;
// Where windows overlap, each pixel is loaded once for all of a strip's.
constexpr bool kSharesPixels = A::kDilationW == 1 && A::kStepW < kTapsW;
constexpr int kPixelsApart = kSharesPixels ? A::kStepW : kTapsW;
constexpr int kLoadedPixels = (kStrip - 1) * kPixelsApart + kTapsW;

using Sums = float[kTapsH][kTapsW][kLanes];

struct Item {
  DEVICE explicit Item(Count number) : exists(number < kAllItems) {
    if (!exists) number = 0;
    channel = take_digit(number, A::kChannels);
    filter = take_digit(number, kGroups * B::kChannels / kLanes) * kLanes;
    column = take_digit(number, (A::kKernelW - 1) / kTapsW + 1) * kTapsW;
    row = take_digit(number, (kKernelH - 1) / kTapsH + 1) * kTapsH;
    plane = number;
  }

  bool exists;
  Index channel, filter;
  Index plane, row, column;  // Its first tap.
};

DEVICE void add_strip(Sums& sums, const Operands& op, const Item& item, Count strip) {
  const Index first = take_digit(strip, (B::kWidth - 1) / kStrip + 1) * kStrip;
  const Index scanline = strip * B::kWidth + first;
  const Row<A> window(scanline);
  const Index front = window.front + item.plane * A::kDilationD;
  if (!in_depth<A>(front)) return;
  const auto exists = [&](int i) { return B::kWidth % kStrip == 0 || first + i < B::kWidth; };

  Vector<kType, kLanes> dy[kStrip];
  const Element* gradients = op.b + (Row<B>(scanline).offset + item.filter * B::kStrideC);
#pragma unroll
  for (int i = 0; i < kStrip; ++i) {
    dy[i] = Vector<kType, kLanes>::filled(0);
    if (exists(i)) dy[i].load(gradients + i * B::kStrideW);
  }
  const Index top = window.top + item.row * A::kDilationH;
  const Index left = window.left + item.column * A::kDilationW;
  const Element* corner =
      op.a +
      (window.image * A::kStrideN + front * A::kStrideD + top * A::kStrideH + left * A::kStrideW +
       (Index(Count(item.filter) / B::kChannels) * A::kChannels + item.channel) * A::kStrideC);
  Vector<kType, kInputs> x[kTapsH][kLoadedPixels];
#pragma unroll
  for (int i = 0; i < kTapsH * kLoadedPixels; ++i) {
    const int place = i % kLoadedPixels;
    const Index down = i / kLoadedPixels * A::kDilationH;
    const Index across =
        kSharesPixels ? place : place / kTapsW * A::kStepW + place % kTapsW * A::kDilationW;
    auto& pixel = x[i / kLoadedPixels][place] = Vector<kType, kInputs>::filled(0);
    if (Count(top + down) < A::kHeight && Count(left + across) < A::kWidth)
      pixel.load(corner + (down * A::kStrideH + across * A::kStrideW));
  }
#pragma unroll
  for (int i = 0; i < kStrip; ++i) {
    // Zero times an infinite x would be NaN.
    if (!exists(i)) break;
#pragma unroll
    for (int sum = 0; sum < kSums; ++sum) {
      const int lane = sum % kLanes;
      const int row = sum / kLanes / kTapsW;
      const int column = sum / kLanes % kTapsW;
      sums[row][column][lane] += dy[i][lane] * x[row][i * kPixelsApart + column][lane % kInputs];
    }
  }
}

DEVICE u32 place_of(u32 sum, u32 thread) {
  return shared_memory() + (sum * (kThreads + 1) + thread) * 4;
}

DEVICE void deliver(const Operands& op, Count first_item, Index slice) {
  const Quantizer quantize(op.quantization);
#pragma unroll 1
  for (u32 first = 0; first < kItems * kSums; first += kThreads) {
    u32 number = first + threadIdx.x;
    if (number >= kItems * kSums) break;
    const int sum = take_digit(number, kSums);
    float total = 0;
#pragma unroll 8
    for (u32 walker = 0; walker < kWalkers; ++walker)
      total += in_shared<float>(place_of(sum, walker * kItems + number));
    const Item item(first_item + number);
    const Index row = item.row + sum % (kTapsH * kTapsW) / kTapsW;
    const Index column = item.column + sum % kTapsW;
    const Count filter = item.filter + sum / (kTapsH * kTapsW);
    const Index tap = (item.plane * kKernelH + row) * A::kKernelW + column;
    const Index group = filter / B::kChannels;
    OutputRow output = OutputRow::of({0, group}, tap * A::kChannels + item.channel);
    output.offset += slice * kSliceStride;
    const Channel channel{};
    Outputs<1>(op, output, group * Y::kChannels + filter % B::kChannels,
               item.exists && row < kKernelH && column < A::kKernelW ? 1 : 0)
        .store(op, quantize, &total, &channel);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    KERNEL(const __grid_constant__ Operands op AND_GIVEN) {
  __builtin_assume(threadIdx.x < kThreads);
  const Count first_item = Count(blockIdx.x % kItemTiles) * kItems;
  const Index slice = blockIdx.x / kItemTiles;
  const Item item(first_item + threadIdx.x % kItems);
  const u32 walker = threadIdx.x / kItems;
  follow_previous_grid();

  Sums sums = {};
  Chains<Sums, kLongestFmaChain, 1LL * kTurns * kStrip> chains;
#pragma unroll 1
  for (u32 turn = 0; turn < kTurns; ++turn) {
    const Count strip = (Count(slice) * kTurns + turn) * kWalkers + walker;
    chains.make_room(sums, kStrip);
    if (walker < kWalkers && strip < kStrips) add_strip(sums, op, item, strip);
  }
  let_next_grid_start();
  chains.collect(sums);
#pragma unroll
  for (int sum = 0; sum < kSums; ++sum) {
    const int tap = sum % (kTapsH * kTapsW);
    in_shared<float>(place_of(sum, threadIdx.x)) =
        sums[tap / kTapsW][tap % kTapsW][sum / (kTapsH * kTapsW)];
  }
  __syncthreads();
  deliver(op, first_item, slice);
}
