// A locally connected layer in f32 whose weights go from memory straight to the registers of the
// one warp that needs them.
//
// A filter is a stack of rows of kKernelW taps, channel after channel. A step takes kRows of them,
// which the warps and then the lanes share out; a lane goes along its rows tap by tap, so that its
// offsets are constants. Shared memory holds only the pixels under a step's rows, as they lie in x.
//
// The constants come from src/operations/local2d/cuda/rows.cpp.
#include "templates/cuda/common/ptx_mma.cuh"
#include "templates/cuda/local/local_finish.cuh"

constexpr int kLaneFilters = kTensorCores ? kTileK / 8 : 4;
constexpr int kLaneRows = kTensorCores ? 2 : 1;
constexpr int kLaneImages = kTensorCores ? kTileN / 8 : kTileN;
constexpr u32 kLanesK = kTileK / kLaneFilters;
constexpr u32 kLanesOfRows = 32 / kLanesK;
constexpr u32 kRowsAtOnce = kWarpsD * kLanesOfRows;
constexpr u32 kRows = kTurns * kLaneRows * kRowsAtOnce;
constexpr Index kRowWeights = kKernelW * kGroupOutputs;
constexpr Count kAllRows = kGroupInputs * kKernelH;
constexpr int kTaps = kTurns * kKernelW;  // Of a lane's row, in a step.

// In words. With these pitches, a warp's 4 rows of 8 images meet in no bank.
constexpr u32 kPatchW = (kPositions - 1) * kStrideW + kKernelW;
constexpr u32 kRowPitch = kPatchW | 1;
constexpr u32 kImagePitch = (kRows * kRowPitch + 3) / 8 * 8 + 4;
constexpr u32 kStageBytes = kTileN * kImagePitch * 4;
constexpr int kLookahead = kStages >= kSteps ? kStages : kStages - 1;
static_assert(kLookahead >= 1 && kStages * kStageBytes <= kSharedBytes);

DEVICE u32 first_filter() {
  return (kTensorCores ? threadIdx.x % 32 / 4 : threadIdx.x % kLanesK) * kLaneFilters;
}

DEVICE u32 rows_before(int turn, int which) {
  return (turn * kLaneRows + which) * kRowsAtOnce;
}

DEVICE u32 row_of_lane(int turn, int which) {
  return rows_before(turn, which) + share_of_warp() * kLanesOfRows +
         (kTensorCores ? threadIdx.x % 4 : threadIdx.x % 32 / kLanesK);
}

// Where a row of taps, and a tap of a lane's rows, lie in the window.
DEVICE Index down(Count row) {
  return kFlip ? kKernelH - 1 - Index(row % kKernelH) : Index(row % kKernelH);
}

DEVICE int across(int tap) {
  return kFlip ? kKernelW - 1 - tap % kKernelW : tap % kKernelW;
}

// Whether first + own < end, for an `own` below `span`. It mostly costs nothing.
DEVICE bool is_below(Count first, Count own, Count span, Count end) {
  return first + span <= end || first + own < end;
}

DEVICE u32 stage_of(Count step) {
  return shared_memory() + u32(step % kStages) * kStageBytes;
}

// Where a thread's words of a step's patch come from. A warp copies 32 neighbouring words of one
// image at a time, which touch few lines. Past the last row there are zeros.
class Patch {
 public:
  DEVICE Patch(const Operands& op, const Corner& corner, Count step)
      : to_(stage_of(step) + (first_image() * kImagePitch + first_word()) * 4),
        image_(corner.image + Index(first_image())) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const u32 word = pass * kWordsAtOnce + first_word();
      const Count row = step * kRows + word / kRowPitch;
      const Index h = corner.h * kStrideH - kPadTop + down(row);
      const Index w = corner.w * kStrideW - kPadLeft + Index(word % kRowPitch);
      inside_[pass] = row < kAllRows && Count(h) < A::kHeight && Count(w) < A::kWidth;
      from_[pass] = opaque_global(op.a + (corner.group * A::kGroupStride + image_ * A::kStrideN +
                                          Index(row / kKernelH) * A::kStrideC + h * A::kStrideH +
                                          w * A::kStrideW));
    }
  }

  DEVICE void copy(int part = 0, int parts = 1) const {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (!is_below(pass * kWordsAtOnce, first_word(), kWordsAtOnce, kRows * kRowPitch)) continue;
#pragma unroll
      for (int i = 0; i < kImagesEach; ++i) {
        const u32 later = i * kImageWarps;
        if ((pass * kImagesEach + i) * parts / (kPasses * kImagesEach) != part ||
            !is_below(later, first_image(), kImageWarps, kTileN))
          continue;
        copy_async<4>(to_ + (later * kImagePitch + pass * kWordsAtOnce) * 4,
                      from_[pass] + Index(later) * A::kStrideN,
                      inside_[pass] && (kImages % kTileN == 0 || image_ + Index(later) < kImages));
      }
    }
  }

  // What this lane multiplies by a tap of its weights.
  static DEVICE void read(float (&x)[kLaneRows][kLaneImages], Count step, int tap) {
#pragma unroll
    for (int i = 0; i < kLaneRows * kLaneImages; ++i) {
      const u32 image = kTensorCores ? i % kLaneImages * 8 + threadIdx.x % 32 / 4 : i;
      const u32 word = image * kImagePitch +
                       row_of_lane(tap / kKernelW, i / kLaneImages) * kRowPitch +
                       position_of_warp() * kStrideW + across(tap);
      x[i / kLaneImages][i % kLaneImages] = in_shared<float>(stage_of(step) + word * 4);
    }
  }

 private:
  static constexpr u32 kImageWarps = kTensorCores ? kPositions : 1;
  static constexpr u32 kWordsAtOnce = kThreads / kImageWarps;
  static constexpr int kImagesEach = ceil_div(kTileN, kImageWarps);
  static constexpr int kPasses = ceil_div(kRows * kRowPitch, kWordsAtOnce);

  static DEVICE u32 first_image() { return threadIdx.x / 32 % kImageWarps; }
  static DEVICE u32 first_word() { return threadIdx.x / 32 / kImageWarps * 32 + threadIdx.x % 32; }

  u32 to_;
  Index image_;
  const Element* from_[kPasses];
  bool inside_[kPasses];
};

using Filters = Vector<kF32, kLaneFilters>;

// A lane's weights of one step.
struct Weights {
  Filters taps[kTaps][kLaneRows];
};

// Where a lane's weights of a step are. Those over the padding stay in memory. A lane past the last
// position or filter repeats it, for sums that nothing stores.
class WeightSource {
 public:
  DEVICE WeightSource(const Operands& op, const Corner& corner, Count step) {
    const Index w = min(corner.w + Index(position_of_warp()), kOutW - 1);
    const Index filter = min(corner.filter + Index(first_filter()), kGroupOutputs - kLaneFilters);
    const Count first_row = step * kRows + row_of_lane(0, 0);
    first_ = opaque_global(
        op.b + (first_weight(corner.group, corner.h, w) + filter + Index(first_row) * kRowWeights));
#pragma unroll
    for (int i = 0; i < kTaps * kLaneRows; ++i) {
      const Count row = first_row + rows_before(i / kLaneRows / kKernelW, i % kLaneRows);
      const bool is_wanted = (kAllRows % kRows == 0 || row < kAllRows) &&
                             in_image<A>(corner.h * kStrideH - kPadTop + down(row),
                                         w * kStrideW - kPadLeft + across(i / kLaneRows));
      wanted_ |= u64(is_wanted) << i;
    }
    if constexpr (!kWantsAll) wanted_ = opaque(wanted_);
  }

  DEVICE Weights load() const {
    Weights weights;
#pragma unroll
    for (int i = 0; i < kTaps * kLaneRows; ++i) {
      Filters& filters = weights.taps[i / kLaneRows][i % kLaneRows];
      if constexpr (kWantsAll) filters.load(address(i));
      if constexpr (!kWantsAll) load_or_zero(filters.words, address(i), wanted_ >> i & 1);
    }
    return weights;
  }

 private:
  static constexpr bool kWantsAll = kAllRows % kRows == 0 && !A::kOverhangs;
  static_assert(kTaps * kLaneRows <= 64);

  DEVICE const Element* address(int i) const {
    const int tap = i / kLaneRows;
    return first_ + (rows_before(tap / kKernelW, i % kLaneRows) * kRowWeights +
                     tap % kKernelW * kGroupOutputs);
  }

  const Element* first_;
  u64 wanted_ = 0;
};

class Sums {
 public:
  DEVICE void start_step() { chains_.make_room(sums_, kTaps); }

  DEVICE void add(const Filters (&w)[kLaneRows], const float (&x)[kLaneRows][kLaneImages]) {
    add_to(sums_, w, x);
  }

  template <class Visit>
  DEVICE void for_each(const Visit& visit) {
    chains_.collect(sums_);
#pragma unroll
    for (int i = 0; i < kLaneImages * kBands * 4; ++i) {
      const int image = i / (kBands * 4), band = i / 4 % kBands;
      float sum = sums_[image][band][i % 4];
      if constexpr (kTensorCores) {
        visit(first_filter() + band * 2 + i % 4 / 2, image * 8 + threadIdx.x % 4 * 2 + i % 2, sum);
      } else {
#pragma unroll
        for (int lanes = kLanesK; lanes < 32; lanes *= 2) sum += __shfl_xor_sync(~0U, sum, lanes);
        if (threadIdx.x % 32 < kLanesK) visit(first_filter() + i % 4, image, sum);
      }
    }
  }

 private:
  static constexpr int kBands = kTensorCores ? kTileK / 16 : 1;

  // As in multiply_mma64.cuh, with 16 filters as the rows of a product and 8 images as its columns.
  static DEVICE void add_to(double (*sums)[kBands][4], const Filters* w,
                            const float (*x)[kLaneImages]) {
#pragma unroll
    for (int i = 0; i < kLaneImages * kBands; ++i) {
      const int image = i / kBands, k = i % kBands * 2;
      mma_f64(sums[image][i % kBands], {w[0][k], w[0][k + 1], w[1][k], w[1][k + 1]},
              {x[0][image], x[1][image]});
    }
  }

  static DEVICE void add_to(float (*sums)[kBands][4], const Filters* w,
                            const float (*x)[kLaneImages]) {
#pragma unroll
    for (int i = 0; i < kLaneImages * 4; ++i) sums[i / 4][0][i % 4] += w[0][i % 4] * x[0][i / 4];
  }

  Either<kTensorCores, double, float> sums_[kLaneImages][kBands][4] = {};
  LayerChains<decltype(sums_), kTaps> chains_;
};

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    KERNEL(const __grid_constant__ Operands op AND_GIVEN) {
  __builtin_assume(threadIdx.x < kThreads);
  const Corner corner(blockIdx.x);
  const WeightSource first_weights(op, corner, 0);
  const Patch first_patch(op, corner, 0);
  prefetch_and_follow(op);
  Weights next = first_weights.load();
  __syncwarp();  // Or the compiler puts those loads after the wait for the copies.
#pragma unroll
  for (int step = 0; step < kLookahead; ++step) {
    (step == 0 ? first_patch : Patch(op, corner, step)).copy();
    commit_copies();
  }

  Sums sums;
#pragma unroll 1
  for (Count step = 0; step < kSteps; ++step) {
    const Weights weights = next;
    if (step + 1 < kSteps) next = WeightSource(op, corner, unbounded(step + 1)).load();
    const Patch later(op, corner, unbounded(step + kLookahead));
    sums.start_step();
    wait_for_copies<kLookahead - 1>();
    __syncthreads();
    // Copies and reads share one queue, so a burst of copies would hold up every warp's products.
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      float x[kLaneRows][kLaneImages];
      Patch::read(x, step, tap);
      if constexpr (kLookahead < kSteps) later.copy(tap, kTaps);
      sums.add(weights.taps[tap], x);
    }
    commit_copies();
  }
  let_next_grid_start();
  wait_for_copies<0>();
  finish(op, corner, sums);
}
