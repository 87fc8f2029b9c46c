// Makes each row's Normalizer from the Summary of each of its parts. A block takes one row. Its
// parts are kSlices runs of kRun neighbours in x, and y gets a copy for each of a run. The sums are
// in f64.
//
// The constants come from src/targets/gpu/nest/rows.cpp.
#include "templates/cuda/nest/statistics.cuh"
#include "templates/cuda/nest/team.cuh"

template <class Visit>
DEVICE void for_own_parts(const Arguments& op, const Visit& visit) {
  const auto* first = static_cast<const Summary*>(op.views[X::kIndex]) + blockIdx.x * Count(kRun);
#pragma unroll 1
  for (Count part = threadIdx.x; part < Count(kSlices) * Count(kRun); part += kThreads)
    visit(first[part / Count(kRun) * Count(kSliceStride) + part % Count(kRun)]);
}

extern "C" __global__ void __launch_bounds__(kThreads)
    KERNEL(const __grid_constant__ Arguments op AND_GIVEN) {
  follow_previous_grid();
  const double count = Index(kTerms);
  float pivot[1] = {kKind == Kind::softmax ? kLowest : 0};
  if constexpr (kKind == Kind::softmax) {
    for_own_parts(op, [&](const Summary part) { pivot[0] = at_least(pivot[0], part.pivot); });
    combine_in_team<0>(pivot, Larger());
  } else if constexpr (kKind == Kind::layer) {
    double total[1] = {};
    for_own_parts(op, [&](const Summary part) { total[0] += double(part.count) * part.pivot; });
    combine_in_team<0>(total, Add());
    pivot[0] = total[0] / count;
  }
  double sums[2] = {};
  for_own_parts(op, [&](const Summary part) {
    const double moved = double(part.pivot) - pivot[0];
    sums[0] += kKind == Kind::softmax ? part.sum * exponential_below(part.pivot, pivot[0])
                                      : part.sum + part.count * moved;
    sums[1] +=
        part.squares + (kKind == Kind::layer ? moved * (2.0 * part.sum + part.count * moved) : 0);
  });
  combine_in_team<1>(sums, Add());
  let_next_grid_start();
  auto* to =
      static_cast<Normalizer*>(const_cast<void*>(op.views[Y::kIndex])) + blockIdx.x * Count(kRun);
#pragma unroll 1
  for (Count i = threadIdx.x; i < Count(kRun); i += kThreads)
    to[i] = Normalizer::of({float(count), pivot[0], float(sums[0]), float(sums[1])});
}
