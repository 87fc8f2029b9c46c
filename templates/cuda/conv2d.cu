// 2-D convolution of nhwc half-precision images as an implicit GEMM on tensor cores.
//
// Rows are the output pixels of the whole batch, columns are the output channels, and the reduction
// runs over (tap row, tap column, input channel). No matrix of windows exists in global memory:
// each block gathers its rows straight into the stages of main_loop.cuh. Blocks are numbered with
// the split fastest, then the columns, so that those which read the same pixels run together.
//
// The constants come from src/conv2d/cuda/implicit_gemm.cpp.
#include "epilogue.cuh"
#include "main_loop.cuh"
#include "split.cuh"

template <int kBytes>
struct UnsignedOfSize {
  using Type = u32;
};
template <>
struct UnsignedOfSize<8> {
  using Type = u64;
};
// Division by a constant is cheaper without a sign.
using Count = UnsignedOfSize<sizeof(Index)>::Type;

struct Pixel {
  DEVICE explicit Pixel(Count row)
      : image(kRows == kOutH * kOutW ? 0 : row / (kOutH * kOutW)),
        h((row - image * (kOutH * kOutW)) / kOutW),
        w(row % kOutW) {}

  Index image, h, w;
};

// One value of the reduction: where it lies from a window's top left corner.
struct Tap {
  DEVICE explicit Tap(Count position)
      : exists(kReduction % kStepDepth == 0 || position < kReduction) {
    const Count tap = kReduction == kChannels ? 0 : position / kChannels;
    down = tap / kKernelW * kDilationH;
    across = tap % kKernelW * kDilationW;
    offset = down * kXStrideH + across * kXStrideW + (position - tap * kChannels);
  }

  bool exists;
  Index down, across, offset;
};

// Eight threads share a row, each taking one 16-byte piece of every step, in accesses of
// kGatherWidth elements. A thread has several rows, which share the work of decoding a tap.
class WindowRows {
 public:
  DEVICE WindowRows(const Half* x, Index first_row) : x_(x) {
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) {
      exists_[i] = kRows % kTileM == 0 || first_row + row_in_tile(i) < kRows;
      const Index row = exists_[i] ? first_row + row_in_tile(i) : 0;
      const Pixel pixel(row);
      top_[i] = pixel.h * kStrideH - kPadTop;
      left_[i] = pixel.w * kStrideW - kPadLeft;
      corner_[i] = kXPixelStride != 0
                       ? row * kXPixelStride
                       : pixel.image * kXStrideN + top_[i] * kXStrideH + left_[i] * kXStrideW;
    }
  }

  DEVICE void load(Index step, u32 stage) const {
    const u32 to = stage + swizzled(threadIdx.x / 8, threadIdx.x % 8);
    const Count position = step * kStepDepth + threadIdx.x % 8 * kChunk;
    if constexpr (kGatherWidth == 1) {
      gather_elements(to, position);
    } else {
      gather_async<kGatherWidth>(to, position);
    }
  }

 private:
  static constexpr int kRowsPerPass = kThreads / 8;
  static constexpr int kRowsPerThread = kTileM / kRowsPerPass;
  static constexpr u32 kPassBytes = kRowsPerPass * kRowBytes;

  static DEVICE int row_in_tile(int i) { return threadIdx.x / 8 + i * kRowsPerPass; }

  DEVICE bool inside(int i, const Tap& tap) const {
    if constexpr (!kOverhangs) return exists_[i] && tap.exists;
    return exists_[i] && tap.exists && static_cast<Count>(top_[i] + tap.down) < kHeight &&
           static_cast<Count>(left_[i] + tap.across) < kWidth;
  }

  template <int kElements>
  DEVICE void gather_async(u32 to, Count position) const {
#pragma unroll
    for (int part = 0; part < kChunk; part += kElements) {
      const Tap tap(position + part);
#pragma unroll
      for (int i = 0; i < kRowsPerThread; ++i) {
        copy_async<kElements * sizeof(Half)>(to + i * kPassBytes + part * sizeof(Half),
                                             x_ + (corner_[i] + tap.offset), inside(i, tap));
      }
    }
  }

  // cp.async moves at least four aligned bytes, so odd channel counts go through registers.
  DEVICE void gather_elements(u32 to, Count position) const {
    u32 pairs[kRowsPerThread][4] = {};
#pragma unroll
    for (int part = 0; part < kChunk; ++part) {
      const Tap tap(position + part);
#pragma unroll
      for (int i = 0; i < kRowsPerThread; ++i) {
        const u32 bits = inside(i, tap) ? x_[corner_[i] + tap.offset] : 0;
        pairs[i][part / 2] |= bits << (part % 2 * 16);
      }
    }
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) {
      store_shared(to + i * kPassBytes, uint4{pairs[i][0], pairs[i][1], pairs[i][2], pairs[i][3]});
    }
  }

  const Half* x_;
  bool exists_[kRowsPerThread];
  Index top_[kRowsPerThread], left_[kRowsPerThread], corner_[kRowsPerThread];
};

DEVICE Index output_offset(Index row) {
  if constexpr (kYPixelStride != 0) return row * kYPixelStride;
  const Pixel pixel(row);
  return pixel.image * kYStrideN + pixel.h * kYStrideH + pixel.w * kYStrideW;
}

#if SPLIT_IN_CLUSTERS
#define CLUSTER __cluster_dims__(kSplit, 1, 1)
#else
#define CLUSTER
#endif

extern "C" __global__ void CLUSTER __launch_bounds__(kThreads, kBlocksPerSm)
    shapejit_conv2d(const Half* x, const Half* packed, const Half* bias, const Half* residual,
                    Half* y) {
  extern __shared__ __align__(1024) char shared_memory[];
  const u32 shared = shared_address(shared_memory);
  constexpr u32 kColumnTiles = kPackedColumns / kTileN;
  const u32 rank = blockIdx.x % kSplit;
  const Index first_column = static_cast<Index>(blockIdx.x / kSplit % kColumnTiles) * kTileN;
  const Index first_row = static_cast<Index>(blockIdx.x / kSplit / kColumnTiles) * kTileM;

  if constexpr (kSplit > 1) announce_to_cluster();
  const MainLoop loop(shared, packed, first_column, rank * kBlockSteps);
  const WindowRows rows(x, first_row);
  wait_for_previous_grid();
  loop.fill(rows);
  stage_bias(shared, bias, first_column);
  Accumulators accumulators;
  loop.run(rows, accumulators);
  let_next_grid_start();

  const auto finish = [&](Place place, float(&sums)[kChunk]) {
    const Index row = first_row + place.row;
    const Index column = first_column + place.column;
    if (kRows % kTileM != 0 && row >= kRows) return;
    if (kColumns % kTileN != 0 && column >= kColumns) return;
    const Index offset = output_offset(row) + column;
    store_chunk(sums, shared + kBiasOffset + place.column * sizeof(float), residual + offset,
                y + offset, kColumns - column);
  };
  if constexpr (kSplit > 1) {
    finish_cluster_sums(accumulators, shared, rank, finish);
  } else {
    finish_own_sums(accumulators, finish);
  }
}
