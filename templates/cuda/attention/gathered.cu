// Attention for sm_80 and later, on any views. All threads fill a ring of stages with cp.async, and
// multiply with mma.sync.
//
// The warps form a kWarpsM x kWarpsN grid. Those of a column take their own part of each tile's
// keys, which shortens the wait for a small problem, and hand their sums to the first column at the
// end.
//
// The constants come from src/operations/attention/cuda/planner.cpp.
#include "templates/cuda/attention/multiply.cuh"

constexpr int kThreads = 32 * kWarpsM * kWarpsN;
constexpr int kTilesInFlight = kStages / 2;

// line(i) gives a Transfer whose `from` is that line's first element.
template <class View, int kLines, class Line>
DEVICE void load_lines(u32 stage, const Line& line) {
  constexpr u32 kPieces = kColumns / View::kAccess;
  copy_to_shared<View::kAccess * kElementBytes, kLines * kPieces, kThreads>(
      threadIdx.x, [&](u32 i) {
        const u32 byte = i % kPieces * View::kAccess * kElementBytes;
        const Transfer whole = line(i / kPieces);
        return Transfer{stage + byte / kLineBytes * kLines * kLineBytes +
                            swizzled(i / kPieces, byte % kLineBytes),
                        static_cast<const u8*>(whole.from) + byte,
                        whole.valid && byte < kWidth * kElementBytes};
      });
}

template <class View>
DEVICE void load_tokens(const Arguments& op, const Tile& tile, Index first_key, u32 stage) {
  const Element* first =
      elements_of<View>(op) + offset_of<View>(tile.sample, tile.key_head(), first_key);
  load_lines<View, kTileKeys>(stage, [&](int key) {
    return Transfer{0, first + key * View::kTokenStride, first_key + key < kKeys};
  });
}

DEVICE void load_key_tile(const Arguments& op, const Tile& tile, Index number, u32 stage) {
  load_tokens<K>(op, tile, tile.first_key + number * kTileKeys, stage);
  load_tokens<V>(op, tile, tile.first_key + number * kTileKeys, stage + KeyRing::kStageBytes);
}

// Through the memory of the stages.
DEVICE void hand_to_first_column(Softmax& softmax, Outputs& outputs) {
  constexpr u32 kSenders = kThreads - 32 * kWarpsM;
  const auto quad = [](u32 sender, int i) -> float4& {
    return in_shared<float4>(shared_memory() + (i * kSenders + sender) * 16);
  };
  float* const sums = outputs.values[0];
  __syncthreads();
  if (const int sender = threadIdx.x - 32 * kWarpsM; sender >= 0) {
    quad(sender, kColumns / 8) = {softmax.largest[0], softmax.largest[1], softmax.totals[0],
                                  softmax.totals[1]};
#pragma unroll
    for (int i = 0; i < kColumns / 8; ++i)
      quad(sender, i) = {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]};
  }
  __syncthreads();
  if (threadIdx.x >= 32 * kWarpsM) return;
#pragma unroll
  for (int column = 1; column < kWarpsN; ++column) {
    const u32 sender = (column - 1) * 32 * kWarpsM + threadIdx.x;
    const float4 theirs = quad(sender, kColumns / 8);
    float decays[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float largest = row == 0 ? theirs.x : theirs.y;
      softmax.raise(row, fmaxf(softmax.largest[row], largest));
      decays[row] = decay_between(largest, softmax.largest[row]);
      softmax.totals[row] += (row == 0 ? theirs.z : theirs.w) * decays[row];
    }
    softmax.let_decay(outputs);
#pragma unroll
    for (int i = 0; i < kColumns / 8; ++i) {
      const float4 four = quad(sender, i);
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[4 * i + j] += (&four.x)[j] * decays[row_of(j)];
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    KERNEL(const __grid_constant__ Arguments op AND_GIVEN) {
  const Tile tile(blockIdx.x);
  const OwnRows rows(tile);
  follow_previous_grid();
  load_lines<Q, kTileRows>(shared_memory(), [&](int within) {
    const Row row(tile, within);
    return Transfer{0, elements_of<Q>(op) + row.offset<Q>(), row.exists};
  });
#pragma unroll
  for (u32 number = 0; number < kTilesInFlight; ++number) {
    if (Index(number) < tile.key_tiles)
      load_key_tile(op, tile, number, SlotOf<KeyRing>{2 * number}.stage());
    commit_copies();
  }

  Softmax softmax;
  Outputs outputs;
  SlotOf<KeyRing> slot;
#pragma unroll 1
  for (Index number = 0; number < tile.key_tiles; ++number, slot.advance(), slot.advance()) {
    const Index first_key = tile.first_key + number * kTileKeys + first_key_of_warp();
    const TileMask mask(op, rows, first_key);
    wait_for_copies<kTilesInFlight - 1>();
    __syncthreads();
    Scores scores;
    score(scores, shared_memory(), slot.stage());
    softmax.weigh<kType == kF32>(scores, mask, rows, first_key);
    softmax.let_decay(outputs);
    add_values(outputs, softmax, scores, slot.stage() + KeyRing::kStageBytes);
    if (number + kTilesInFlight < tile.key_tiles) {
      __syncthreads();
      load_key_tile(op, tile, number + kTilesInFlight, slot.stage());
    }
    commit_copies();
  }
  // A slice with no keys has not waited for its queries.
  wait_for_copies<0>();
  let_next_grid_start();
  if constexpr (kWarpsN > 1) hand_to_first_column(softmax, outputs);
  if (threadIdx.x < 32 * kWarpsM) softmax.store(op, tile, rows, outputs);
}
