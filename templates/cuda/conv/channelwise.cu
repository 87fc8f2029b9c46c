// Convolution without tensor cores or shared memory: depthwise, and groups too small for them.
//
// A thread computes kLanes neighbouring output channels of a tile of kTileH x kTileW pixels. It
// reads each pixel of the tile's patch once, through L1, and adds it to every output that has it
// in its window. In a depthwise layer each lane has its own input channel; otherwise all lanes are
// of one group, and share each input. Threads follow y's memory: channels first in nhwc, and else
// pixels. In volumes it does so for each plane of the window. Packed weights are [tap][input
// channel][output channel].
//
// The constants come from src/operations/conv2d/cuda/channelwise.cpp.
#include "templates/cuda/common/chains.cuh"
#include "templates/cuda/epilogue/epilogue.cuh"

// Along an axis with dilation a tile has one pixel, and its patch is then the window's taps.
constexpr Index kPlaneTaps = A::kTaps / A::kKernelD;
constexpr Index kKernelH = kPlaneTaps / A::kKernelW;
constexpr Index kPatchH = (kTileH - 1) * A::kStepH + kKernelH;
constexpr Index kPatchW = (kTileW - 1) * A::kStepW + A::kKernelW;
constexpr int kInputs = kDepthwise ? kLanes : 1;
constexpr bool kHasChannelsLast = known_or(Y::kStrideC, 0) == 1;
constexpr bool kFillsRows = known_or(Y::kWidth, 1) % kTileW == 0;

using Sums = Sum[kTileH][kTileW][kLanes];
using WindowChains = Chains<Sums, kLongestFmaChain, 1LL * kGroupInputs * A::kTaps>;

struct Work {
  DEVICE explicit Work(Count number) {
    if constexpr (kHasChannelsLast) channel = take_digit(number, kVectors) * kLanes;
    w = take_digit(number, kTilesW) * kTileW;
    h = take_digit(number, kTilesH) * kTileH;
    d = take_digit(number, Y::kDepth);
    if constexpr (!kHasChannelsLast) channel = take_digit(number, kVectors) * kLanes;
    image = number;
  }

  // Of x, under the plane.
  DEVICE Index slice() const { return d * A::kStepD - A::kPadFront + plane * A::kDilationD; }

  Index image, channel, d, h, w;
  Index plane = 0;  // Of the window, which is being added.
};

DEVICE void load_weights(Sum (&weights)[kLanes], const Operands& op, const Work& work, Index c,
                         Index r, Index s) {
  if constexpr (kPacked) {
    Vector<kWeightType, kLanes> vector;
    vector.load(op.b + (((work.plane * kPlaneTaps + r * A::kKernelW + s) * kGroupInputs + c) *
                            (kVectors * kLanes) +
                        work.channel));
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) weights[lane] = vector[lane];
  } else {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      const Index filter = work.channel + lane < kOutChannels ? work.channel + lane : 0;
      weights[lane] =
          value_of<kWeightType>(op.b[offset_of<B>({work.image, 0}) + filter * B::kStrideN +
                                     c * B::kStrideC + r * B::kStrideH + s * B::kStrideW]);
    }
  }
}

DEVICE void add_pixel(Sums& sums, const Operands& op, const Work& work,
                      const Vector<kType, kInputs>& pixel, Index c, Index down, Index across) {
#pragma unroll
  for (int i = 0; i < kTileH * kTileW; ++i) {
    const Index r = down - i / kTileW * A::kStepH;
    const Index s = across - i % kTileW * A::kStepW;
    if (r < 0 || r >= kKernelH || s < 0 || s >= A::kKernelW) continue;
    // The compiler loads each weight once.
    Sum weights[kLanes];
    load_weights(weights, op, work, c, r, s);
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      Sum input = pixel[lane % kInputs];
      if constexpr (kQuantized) input -= op.quantization.x_zero;
      sums[i / kTileW][i % kTileW][lane] += input * weights[lane];
    }
  }
}

DEVICE void add_channel(Sums& sums, WindowChains& chains, const Operands& op, const Work& work,
                        Index c) {
  const Index group = work.channel < kOutChannels ? Count(work.channel) / Y::kChannels : 0;
  const Index front = work.slice();
  const Index top = work.h * A::kStepH - A::kPadTop;
  const Index left = work.w * A::kStepW - A::kPadLeft;
  const Element* corner =
      op.a + (work.image * (A::kStrideN + A::kSampleStride) + front * A::kStrideD +
              top * A::kStrideH + left * A::kStrideW + channel_offset<A>(group * kGroupInputs + c));
  const auto load = [&](Index down, Index across) {
    constexpr bool kChecks = A::kOverhangs || Y::kHeight % kTileH != 0 || !kFillsRows;
    down *= A::kDilationH;
    across *= A::kDilationW;
    auto pixel = Vector<kType, kInputs>::filled(op.padding());
    if (!kChecks || (Count(top + down) < A::kHeight && Count(left + across) < A::kWidth)) {
      pixel.load(corner + (down * A::kStrideH + across * A::kStrideW));
    }
    return pixel;
  };

  if constexpr (kUnrolled) {
    chains.make_room(sums, kPlaneTaps);
    // All the loads come first, so that they are in flight together.
    Vector<kType, kInputs> patch[kPatchH * kPatchW];
#pragma unroll
    for (int i = 0; i < kPatchH * kPatchW; ++i) patch[i] = load(i / kPatchW, i % kPatchW);
#pragma unroll
    for (int i = 0; i < kPatchH * kPatchW; ++i) {
      add_pixel(sums, op, work, patch[i], c, i / kPatchW, i % kPatchW);
    }
  } else {
#pragma unroll 1
    for (Index down = 0; down < kPatchH; ++down) {
      constexpr int kUnroll = kPatchW <= 48 ? kPatchW : 4;
      chains.add_each<kPatchW, 1, kUnroll>(sums, [&](Index across) {
        add_pixel(sums, op, work, load(down, across), c, down, across);
      });
    }
  }
}

// With no count of blocks, ptxas saves registers by moving each load down to its use.
extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    KERNEL(const __grid_constant__ Operands op AND_GIVEN) {
  const Count number = Count(blockIdx.x) * kThreads + threadIdx.x;
  if (known_or(kWork, 1) % kThreads != 0 && number >= kWork) return;
  Work work(number);
  follow_previous_grid();
  FetchedChannel fetched[kLanes];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) fetched[lane] = FetchedChannel(op, work.channel + lane);

  Sums sums = {};
  WindowChains chains;
#pragma unroll 1
  for (; work.plane < A::kKernelD; ++work.plane) {
    // ptxas 13.0 can crash if this test is inside the next loop.
    if (!in_depth<A>(work.slice())) continue;
#pragma unroll 1
    for (Index c = 0; c < kGroupInputs; ++c) add_channel(sums, chains, op, work, c);
  }
  let_next_grid_start();
  chains.collect(sums);

  Channel channels[kLanes];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) channels[lane] = fetched[lane].arrived(op);
  const Quantizer quantize(op.quantization);
#pragma unroll
  for (int row = 0; row < kTileH; ++row) {
    const Index h = work.h + row;
    if (Y::kHeight % kTileH != 0 && h >= Y::kHeight) break;
    Outputs<kLanes> outputs[kTileW];
#pragma unroll
    for (int i = 0; i < kTileW; ++i) {
      const Index w = work.w + i;
      outputs[i] = {op, OutputRow::at(work.image, h, w, work.d), work.channel,
                    kFillsRows || w < Y::kWidth ? kLanes : 0};
    }
#pragma unroll
    for (int i = 0; i < kTileW; ++i) outputs[i].store(op, quantize, sums[row][i], channels);
  }
}
