// A nest with no reduced loop: elementwise work, a gather, pooling, resizing, or the last launch of
// a sliced normalization, whose side view has each row's Normalizer.
//
// Neighbouring threads take neighbouring vectors of y, and each takes kTurns of them. All of a
// thread's loads come before its first store. If kTurnLoop is not -1 its turns are neighbours along
// that loop, and share the work that does not depend on it, such as finding taps. With kCrosses
// x is contiguous along that loop, so the thread transposes a small block of it in its registers.
//
// The constants come from src/targets/gpu/nest/map.cpp.
#include "templates/cuda/nest/statistics.cuh"
#if SAMPLES
#include "templates/cuda/nest/sampling.cuh"
#endif

// What one vector's values are made from.
class Source {
 public:
  DEVICE void load(const Arguments& op, const Place& place) {
#if SAMPLES
    sample(op, place, values_);
#else
    Index offset = place.offset<X>();
    if constexpr (kTableRows > 0) {
      using Row = Either<kSideBytes == 8, long long, int>;
      const Row row = static_cast<const Row*>(op.views[Side::kIndex])[place.offset<Side>()];
      is_in_table_ = row >= -kTableRows && row < kTableRows;
      offset += Index(!is_in_table_ ? 0 : row < 0 ? row + kTableRows : row) * kTableStride;
    }
    x_.load(op, offset, place.count());
#endif
  }

  // Gives each turn its elements of the vectors that lie across them.
  static DEVICE void load_crossed(const Arguments& op, const Place& first,
                                  Source (&sources)[kTurns]) {
    const auto* x = static_cast<const Bits<X::kType>*>(op.views[X::kIndex]) + first.offset<X>();
    Vector<X::kType, kCrosses ? kTurns : 1> across[kWidth];
#pragma unroll
    for (int i = 0; i < kWidth; ++i)
      across[i].load(x + smaller(i, first.count() - 1) * X::stride(kVectorLoop));
#pragma unroll
    for (int i = 0; i < kWidth * kTurns; ++i)
      sources[i % kTurns].values_[i / kTurns] = across[i / kTurns][i % kTurns];
  }

  DEVICE void read(const Arguments& op, const Place& place, float (&values)[kWidth]) const {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      values[i] = SAMPLES || kCrosses ? values_[i]
                  : is_in_table_      ? x_[i]
                                      : __int_as_float(0x7FC00000);
      if constexpr (layout::normalizes(kKind)) {
        const Index lane = smaller(i, place.count() - 1) * Side::stride(kVectorLoop);
        const Normalizer row =
            static_cast<const Normalizer*>(op.views[Side::kIndex])[place.offset<Side>() + lane];
        values[i] = row.scaled(distance_from(row.pivot, values[i]));
      }
    }
  }

 private:
  Loaded<X> x_;
  float values_[kWidth];
  bool is_in_table_ = true;
};

extern "C" __global__ void __launch_bounds__(kThreads)
    KERNEL(const __grid_constant__ Arguments op AND_GIVEN) {
  // What the previous grid touched last is still in L2.
  const Count block = layout::normalizes(kKind) ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const auto number_at = [&](int turn) {
    return (kTurnLoop >= 0 ? block : block * kTurns + turn) * kThreads + threadIdx.x;
  };
  Place places[kTurns];
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    places[turn].locate<0, kLoops, kTurnLoop, kTurns>(min(number_at(turn), Count(kVectors - 1)));
    if (kTurnLoop >= 0) places[turn].at[max(kTurnLoop, 0)] += turn;
  }
  follow_previous_grid();

  Source sources[kTurns];
  Operands operands[kTurns];
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    operands[turn].load(op, places[turn]);
    if constexpr (!kCrosses) sources[turn].load(op, places[turn]);
  }
  if constexpr (kCrosses) Source::load_crossed(op, places[0], sources);
  float values[kTurns][kWidth];
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    sources[turn].read(op, places[turn], values[turn]);
    operands[turn].apply(values[turn]);
  }
  let_next_grid_start();
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    if (number_at(turn) < Count(kVectors))
      store_y<kWidth>(op, places[turn].offset<Y>(), values[turn], places[turn].count());
  }
}
