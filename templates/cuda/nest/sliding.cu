// Pooling and resizing whose outputs share rows of the input.
//
// A thread takes one vector in each of kRun neighbouring scanlines of y. It keeps a window of x's
// rows, each already combined across its taps, and slides that down. So it reads a row once, and
// finds its taps across once.
//
// The constants come from src/targets/gpu/nest/map.cpp.
#include "templates/cuda/nest/views.cuh"

constexpr int kWindowRows = kDown.most_taps;
constexpr bool kHasLanesAcross = kVectorLoop == kWidthLoop;

DEVICE void combine(float& total, const layout::Taps<Index>& taps, int tap, float term) {
  if (tap == 0) {
    total = kKind == Kind::max ? term : taps.first_weight * term;
  } else if (tap < taps.count) {
    total = kKind == Kind::max ? at_least(total, term) : total + taps.weight * term;
  }
}

class Window {
 public:
  DEVICE Window(const Place& corner, Index first_row) : place_(corner), top_(first_row) {
    constexpr auto kColumns = kAcross;
#pragma unroll
    for (int i = 0; i < kTapSets; ++i)
      columns_[i] = kColumns.taps(corner.at[kWidthLoop] + smaller(i, corner.count() - 1));
  }

  // The rows come one after another, so they are all called for at the start.
  DEVICE void fill(const Arguments& op) {
    constexpr int kRowsOfRun = 1LL * kRun * kDown.inputs / kDown.outputs + kWindowRows - 1;
    const auto* x = static_cast<const Bits<X::kType>*>(op.views[X::kIndex]);
#pragma unroll
    for (int row = kWindowRows; row < kRowsOfRun; ++row)
      prefetch_line(x + offset_of(top_ + row, columns_[0], 0));
#pragma unroll
    for (int row = 0; row < kWindowRows; ++row) load(op, top_ + row, rows_[row]);
  }

  DEVICE void slide_to(const Arguments& op, Index first_row) {
#pragma unroll 1
    for (; top_ < first_row; ++top_) {
#pragma unroll
      for (int i = 0; i < (kWindowRows - 1) * kWidth; ++i)
        rows_[i / kWidth][i % kWidth] = rows_[i / kWidth + 1][i % kWidth];
      load(op, top_ + kWindowRows, rows_[kWindowRows - 1]);
    }
  }

  DEVICE void read(const layout::Taps<Index>& taps, float (&values)[kWidth]) const {
#pragma unroll
    for (int i = 0; i < kWindowRows * kWidth; ++i)
      combine(values[i % kWidth], taps, i / kWidth, rows_[i / kWidth][i % kWidth]);
  }

 private:
  static constexpr int kTapSets = kHasLanesAcross ? kWidth : 1;

  // A tap past the last reads that one again, so that no load waits behind a branch.
  DEVICE Index offset_of(Index row, const layout::Taps<Index>& columns, int tap) const {
    Place own = place_;
    own.at[kHeightLoop] = min(row, kDown.inputs - 1);
    own.at[kWidthLoop] = columns.first + min(Index(tap), columns.count - 1) * kAcross.dilation;
    return own.offset<X>();
  }

  DEVICE void load(const Arguments& op, Index row, float (&values)[kWidth]) const {
#pragma unroll
    for (int tap = 0; tap < kAcross.most_taps; ++tap) {
      Loaded<X> terms[kTapSets];
#pragma unroll
      for (int set = 0; set < kTapSets; ++set)
        terms[set].load(op, offset_of(row, columns_[set], tap),
                        kHasLanesAcross ? 1 : place_.count());
#pragma unroll
      for (int i = 0; i < kWidth; ++i)
        combine(values[i], columns_[i % kTapSets], tap,
                terms[i % kTapSets][kHasLanesAcross ? 0 : i]);
    }
  }

  Place place_;
  Index top_;
  layout::Taps<Index> columns_[kTapSets];
  float rows_[kWindowRows][kWidth];
};

extern "C" __global__ void __launch_bounds__(kThreads)
    KERNEL(const __grid_constant__ Arguments op AND_GIVEN) {
  constexpr auto kRows = kDown;
  const Count number = Count(blockIdx.x) * kThreads + threadIdx.x;
  if (number >= Count(kVectors)) return;
  Place place;
  place.locate<0, kLoops, kHeightLoop, kRun>(number);
  Window window(place, kRows.taps(place.at[kHeightLoop]).first);
  follow_previous_grid();
  window.fill(op);
  let_next_grid_start();
#pragma unroll
  for (int turn = 0; turn < kRun; ++turn, ++place.at[kHeightLoop]) {
    if (kRows.outputs % kRun != 0 && place.at[kHeightLoop] >= kRows.outputs) break;
    Operands operands;
    operands.load(op, place);
    const auto rows = kRows.taps(place.at[kHeightLoop]);
    window.slide_to(op, rows.first);
    float values[kWidth];
    window.read(rows, values);
    operands.apply(values);
    store_y<kWidth>(op, place.offset<Y>(), values, place.count());
  }
}
