// The values of pooling and resizing. Neighbouring windows overlap in L1.
#pragma once

#include "templates/cuda/nest/views.cuh"

// kHeightLoop and kWidthLoop have the prelude's kDown and kAcross.
template <int kLanes>
DEVICE void sample_lanes(const Arguments& op, Place place, float* values) {
  constexpr auto kRows = kDown;
  constexpr auto kColumns = kAcross;
  constexpr bool kIsLong = kRows.most_taps > 32 || kColumns.most_taps > 32;
  constexpr int kUnrolledRows = kRows.most_taps * kColumns.most_taps <= 25 ? kRows.most_taps : 1;
  constexpr int kUnrolledColumns = kColumns.most_taps <= 16 ? kColumns.most_taps : 1;
  using Total = Either<kIsLong, double, float>;

  const auto rows = kRows.taps(place.at[kHeightLoop]);
  const auto columns = kColumns.taps(place.at[kWidthLoop]);
  const int count = kLanes > 1 ? place.count() : 1;
  Total totals[kLanes] = {};
#pragma unroll
  for (int i = 0; i < kLanes; ++i) values[i] = -infinity();
  // A tap past the last reads that one again, so that no load waits behind a branch.
#pragma unroll kUnrolledRows
  for (Index row = 0; row < kRows.most_taps; ++row) {
    place.at[kHeightLoop] = rows.first + min(row, rows.count - 1) * kRows.dilation;
    Total sums[kLanes] = {};
#pragma unroll kUnrolledColumns
    for (Index column = 0; column < kColumns.most_taps; ++column) {
      place.at[kWidthLoop] = columns.first + min(column, columns.count - 1) * kColumns.dilation;
      Loaded<X> terms;
      terms.load(op, place.offset<X>(), count);
#pragma unroll
      for (int i = 0; i < kLanes; ++i) {
        if constexpr (kKind == Kind::max) values[i] = at_least(values[i], terms[i]);
        if (column < columns.count) sums[i] += Total(columns.weight_of(column)) * terms[i];
      }
    }
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      if (row < rows.count) totals[i] += rows.weight_of(row) * sums[i];
    }
  }
#pragma unroll
  for (int i = 0; i < kLanes; ++i) values[i] = kKind == Kind::max ? values[i] : float(totals[i]);
}

DEVICE void sample(const Arguments& op, const Place& place, float (&values)[kWidth]) {
  if constexpr (kVectorLoop != kHeightLoop && kVectorLoop != kWidthLoop) {
    sample_lanes<kWidth>(op, place, values);
  } else {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      Place own = place;
      own.at[kVectorLoop] += smaller(i, place.count() - 1);
      sample_lanes<1>(op, own, values + i);
    }
  }
}
