// A nest with reduced loops: a reduction or a normalization. Its first kKeptLoops are the kept
// ones.
//
// A team of threads holds a row of terms in registers, kHeld vectors each, so x is read once. If
// the vectors run along a kept loop, the team has kWidth rows. With kIsSliced it has only a slice
// of the terms, and leaves in y a partial result, or for a normalization a Summary.
// With kSplit > 1 the slices are the blocks of a cluster, which combine their results themselves.
//
// The constants come from src/targets/gpu/nest/rows.cpp.
#include "templates/cuda/nest/statistics.cuh"
#include "templates/cuda/nest/team.cuh"

constexpr bool kIsAlong = kVectorLoop >= kKeptLoops;
constexpr int kRows = kIsAlong ? 1 : kWidth;

DEVICE constexpr int row_of(int element) {
  return kIsAlong ? 0 : element;
}

// A thread's share of the work.
struct Share {
  DEVICE Share() : slice(blockIdx.x % Count(kSlices)), member(threadIdx.x / kLanes % kTeam) {
    const Count number =
        (blockIdx.x / Count(kSlices) * (kThreads / kTeamSpan) + threadIdx.x / kTeamSpan) * kLanes +
        threadIdx.x % kLanes;
    exists = number < Count(kKeptVectors);
    corner.locate<0, kKeptLoops>(min(number, Count(kKeptVectors - 1)));
  }

  DEVICE Count first_of_slice() const { return slice * (kTeam * kHeld); }
  DEVICE Count number_of(int held) const { return first_of_slice() + held * kTeam + member; }
  DEVICE bool has(int held) const { return number_of(held) < Count(kTermVectors); }

  // Where it has none, the last of the row.
  DEVICE Place place_of(int held) const {
    Place place = corner;
    place.locate<kKeptLoops, kLoops>(min(number_of(held), Count(kTermVectors - 1)));
    return place;
  }

  DEVICE float terms_of_slice() const {
    const Count vectors = kIsSliced
                              ? min(Count(kTermVectors) - first_of_slice(), Count(kTeam * kHeld))
                              : Count(kTermVectors);
    return float(vectors * (kIsAlong ? kWidth : 1));
  }

  Count slice;
  u32 member;
  bool exists;
  Place corner{};
};

struct Terms {
  // Combines each row's terms, after of_term() has changed each.
  template <class Combine, class OfTerm>
  DEVICE void fold(const Share& share, float* results, float identity, const Combine& combine,
                   const OfTerm& of_term) const {
#pragma unroll
    for (int row = 0; row < kRows; ++row) results[row] = identity;
#pragma unroll
    for (int held = 0; held < kHeld; ++held) {
      float own[kRows];
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const float term = of_term(values[held][i]);
        own[row_of(i)] = i < kRows ? term : combine(own[0], term);
      }
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        results[row] = combine(results[row], share.has(held) ? own[row] : identity);
    }
  }

  DEVICE void add_own(const Share& share, float* sums) const {
    fold(share, sums, 0, Add(), [](float term) { return term; });
  }

  template <bool kFindsMax>
  DEVICE void reduce(const Share& share, float (&results)[kRows]) const {
    using Combine = Either<kFindsMax, Larger, Add>;
    fold(share, results, kFindsMax ? -infinity() : 0, Combine(), [](float term) { return term; });
    combine_in_team<0>(results, Combine());
  }

  // Leaves each term's distance from its pivot.
  DEVICE void summarize(const Share& share, Summary (&summaries)[kRows]) {
    const float count = share.terms_of_slice();
    float pivots[kRows] = {};
    if constexpr (kKind != Kind::rms) reduce<kKind == Kind::softmax>(share, pivots);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      // A slice may be all -inf where its row is not.
      pivots[row] = kKind == Kind::softmax ? at_least(pivots[row], kLowest)
                                           : pivots[row] * approximate_reciprocal(count);
    }
#pragma unroll
    for (int held = 0; held < kHeld; ++held) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i)
        values[held][i] = distance_from(pivots[row_of(i)], values[held][i]);
    }
    constexpr int kSquaresAt = kKind == Kind::layer ? kRows : 0;
    float sums[kSquaresAt + kRows];
    if constexpr (kKind != Kind::rms) add_own(share, sums);
    if constexpr (kKind != Kind::softmax)
      fold(share, sums + kSquaresAt, 0, Add(), [](float term) { return term * term; });
    combine_in_team<1>(sums, Add());
    let_next_grid_start();
#pragma unroll
    for (int row = 0; row < kRows; ++row)
      summaries[row] = {count, pivots[row], sums[row], sums[kSquaresAt + row]};
  }

  float values[kHeld][kWidth];
};

DEVICE void reduce(const Arguments& op, const Share& share, const Terms& terms) {
  Operands operands;
  operands.load(op, share.corner);
  float results[kRows];
  terms.reduce<kKind == Kind::max>(share, results);
  let_next_grid_start();
#pragma unroll
  for (int row = 0; row < kRows; ++row) results[row] *= 1 / float(Index(kDivisor));
  operands.apply(results);
  if (share.exists && share.member == 0 && (kIsSliced || share.slice == 0))
    store_y<kRows>(op, share.corner.offset<Y>() + share.slice * kSliceStride, results, kRows);
}

DEVICE void store_summaries(const Arguments& op, const Share& share, Terms& terms) {
  Summary summaries[kRows];
  terms.summarize(share, summaries);
  auto* to = static_cast<Summary*>(const_cast<void*>(op.views[Y::kIndex])) +
             share.corner.offset<Y>() + share.slice * kSliceStride;
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    if (share.exists && share.member == 0) to[row * Y::stride(kVectorLoop)] = summaries[row];
  }
}

DEVICE void normalize(const Arguments& op, const Share& share, Terms& terms) {
  // Where registers allow, the operands arrive while the team finds its sums.
  Operands operands[kHeld];
#pragma unroll
  for (int held = 0; held < kHeld; ++held) {
    if (kLoadsOperandsEarly) operands[held].load(op, share.place_of(held));
  }
  Summary summaries[kRows];
  terms.summarize(share, summaries);
#pragma unroll
  for (int held = 0; held < kHeld; ++held) {
    if (!kLoadsOperandsEarly) operands[held].load(op, share.place_of(held));
#pragma unroll
    for (int i = 0; i < kWidth; ++i)
      terms.values[held][i] = Normalizer::of(summaries[row_of(i)]).scaled(terms.values[held][i]);
    operands[held].apply(terms.values[held]);
  }
#pragma unroll
  for (int held = 0; held < kHeld; ++held) {
    if (share.exists && share.has(held))
      store_y<kWidth>(op, share.place_of(held).offset<Y>(), terms.values[held], kWidth);
  }
}

extern "C" __global__ void CLUSTER __launch_bounds__(kThreads)
    KERNEL(const __grid_constant__ Arguments op AND_GIVEN) {
  const Share share;
  if constexpr (kSplit > 1) announce_to_cluster();
  follow_previous_grid();
  Loaded<X> x[kHeld];
#pragma unroll
  for (int held = 0; held < kHeld; ++held) x[held].load(op, share.place_of(held));
  if constexpr (kSplit > 1) wait_for_cluster();
  Terms terms;
#pragma unroll
  for (int i = 0; i < kHeld * kWidth; ++i)
    terms.values[i / kWidth][i % kWidth] = x[i / kWidth][i % kWidth];
  if constexpr (layout::normalizes(kKind) && kIsSliced) {
    store_summaries(op, share, terms);
  } else if constexpr (layout::normalizes(kKind)) {
    normalize(op, share, terms);
  } else {
    reduce(op, share, terms);
  }
}
