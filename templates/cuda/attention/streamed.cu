// Attention on halves for sm_90a, in which TMA loads the operands and wgmma multiplies them.
//
// One thread of an extra warp keeps the rings full, and each warpgroup takes 64 rows. A warpgroup
// weighs one tile of keys while the tensor cores add the values of the tile before.
//
// The constants and the tensor maps come from src/operations/attention/cuda/planner.cpp.
#include "templates/cuda/attention/softmax.cuh"
#include "templates/cuda/common/ptx_hopper.cuh"
#include "templates/cuda/product/multiply_wgmma.cuh"
#include "templates/cuda/product/scheduler.cuh"

constexpr int kThreads = 32 * kWarpsM;
constexpr bool kLendsRegisters = kThreads > 128;

// A map has an axis of extent 1 in place of one with stride 0.
template <class View, int kLines, class Ring>
DEVICE void load(const TensorMap& map, Index sample, Index head, Index token, SlotOf<Ring>& slot) {
  // A new mbarrier counts as having finished the phase before its first.
  wait_for_mbarrier(slot.emptied(), slot.parity ^ 1);
  arrive_expecting(slot.filled(), Ring::kStageBytes);
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const int4 corner{step * kLineBytes / kElementBytes, int(token),
                      View::kHeadStride != 0 ? int(head) : 0,
                      View::kSampleStride != 0 ? int(sample) : 0};
    copy_box<false>(slot.stage() + step * kLines * kLineBytes, map, corner, slot.filled());
  }
  slot.advance();
}

// In the order that they are used.
DEVICE void produce(const TensorMap& q, const TensorMap& k, const TensorMap& v) {
  prefetch_map(q);
  prefetch_map(k);
  prefetch_map(v);
  follow_previous_grid();
  SlotOf<QueryRing> query_slot;
  SlotOf<KeyRing> slot;
  for_each_own_tile(Index(kTiles), [&](u32 number, u32 /*turn*/, bool /*is_last*/) {
    const Tile tile(number);
    load<K, kTileKeys>(k, tile.sample, tile.key_head(), 0, slot);
    load<Q, kTileRows>(q, tile.sample, tile.first_head, tile.first_row, query_slot);
#pragma unroll 1
    for (Index next = 1; next <= tile.key_tiles; ++next) {
      if (next < tile.key_tiles)
        load<K, kTileKeys>(k, tile.sample, tile.key_head(), next * kTileKeys, slot);
      load<V, kTileKeys>(v, tile.sample, tile.key_head(), (next - 1) * kTileKeys, slot);
    }
  });
}

template <class Ring>
DEVICE void free_stage(SlotOf<Ring> slot) {
  if (threadIdx.x % 32 == 0) arrive(slot.emptied());
}

class Consumer {
 public:
  DEVICE Consumer() : multiplier_(shared_memory(), shared_memory() + KeyRing::kOffset) {}

  DEVICE void attend(const Arguments& op, const Tile& tile) {
    const OwnRows rows(tile);
    Softmax softmax;
    Outputs outputs;
    Scores scores;
    Weights weights;
    {
      const TileMask mask(op, rows, 0);
      wait_for_mbarrier(query_slot_.filled(), query_slot_.parity);
      const Slot keys = start_scoring(scores);
      wait_for_wgmmas<0>();
      pin(scores);
      free_stage(keys);
      softmax.weigh(scores, mask, rows, 0);
      weights.set(scores);
    }
#pragma unroll 1
    for (Index number = 1; number < tile.key_tiles; ++number) {
      const TileMask mask(op, rows, number * kTileKeys);
      const Slot keys = start_scoring(scores);
      const Slot values = start_adding(outputs, weights);
      wait_for_wgmmas<1>();
      pin(scores);
      free_stage(keys);
      softmax.weigh(scores, mask, rows, number * kTileKeys);
      pin(scores);
      finish_adding(outputs, values);
      softmax.let_decay(outputs);
      weights.set(scores);
    }
    free_stage(query_slot_);
    query_slot_.advance();
    finish_adding(outputs, start_adding(outputs, weights));
    softmax.store(op, tile, rows, outputs);
  }

 private:
  using Slot = SlotOf<KeyRing>;

  DEVICE Slot take_slot() {
    const Slot taken = slot_;
    wait_for_mbarrier(taken.filled(), taken.parity);
    slot_.advance();
    return taken;
  }

  DEVICE Slot start_scoring(Scores& scores) {
    const Slot keys = take_slot();
    const u32 a = query_slot_.index * (QueryRing::kStageBytes / 16);
    const u32 b = keys.index * (KeyRing::kStageBytes / 16);
    pin(scores);
    begin_wgmmas();
    multiplier_.add<smaller(kQuarters, 4), true>(scores, a, b);
    multiplier_.add<kQuarters - smaller(kQuarters, 4)>(scores, a + kTileRows * kLineBytes / 16,
                                                       b + kTileKeys * kLineBytes / 16);
    commit_wgmmas();
    return keys;
  }

  DEVICE Slot start_adding(Outputs& outputs, Weights& weights) {
    const Slot values = take_slot();
    const Descriptor lines(values.stage(), kTileKeys);
    pin(outputs);
#pragma unroll
    for (int i = 0; i < kTileKeys / 4; ++i) asm volatile("" : "+r"(weights.words[i / 4][i % 4]));
    begin_wgmmas();
#pragma unroll
    for (int key = 0; key < kTileKeys; key += 16)
      wgmma_from_registers<true>(outputs.values[0], weights.words[key / 16],
                                 lines.after(key * kLineBytes / 16));
    commit_wgmmas();
    return values;
  }

  static DEVICE void finish_adding(Outputs& outputs, Slot values) {
    wait_for_wgmmas<0>();
    pin(outputs);
    free_stage(values);
  }

  WgmmaMultiplier<ShapeOf<kWarpKeys>> multiplier_;
  SlotOf<QueryRing> query_slot_;
  Slot slot_;
};

template <class Ring>
DEVICE void init_ring() {
#pragma unroll
  for (u32 index = 0; index < Ring::kStages; ++index) {
    init_mbarrier(SlotOf<Ring>{index}.filled(), 1);
    init_mbarrier(SlotOf<Ring>{index}.emptied(), kWarpsM);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads + (kLendsRegisters ? 128 : 32), kBlocksPerSm)
    KERNEL(const __grid_constant__ Arguments op AND_GIVEN, const __grid_constant__ TensorMap q,
           const __grid_constant__ TensorMap k, const __grid_constant__ TensorMap v) {
  if (threadIdx.x == kThreads) {
    init_ring<QueryRing>();
    init_ring<KeyRing>();
    fence_async_proxy();
  }
  __syncthreads();
  const u32 warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (warp < kWarpsM) {
    if constexpr (kLendsRegisters) take_registers<layout::consumer_registers(kThreads)>();
    follow_previous_grid();
    Consumer consumer;
    for_each_own_tile(Index(kTiles), [&](u32 number, u32 /*turn*/, bool is_last) {
      if (is_last) let_next_grid_start();
      consumer.attend(op, Tile(number));
    });
  } else {
    if constexpr (kLendsRegisters) give_up_registers<layout::producer_registers(kThreads)>();
    if (warp == kWarpsM && is_elected()) produce(q, k, v);
  }
}
