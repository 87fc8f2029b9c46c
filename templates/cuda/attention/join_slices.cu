// Ends attention whose keys were cut into slices. A warp joins the PartialRows of one row, in
// order, and a lane has four of its columns.
//
// The constants come from src/operations/attention/cuda/planner.cpp.
#include "templates/cuda/attention/softmax.cuh"

extern "C" __global__ void __launch_bounds__(32)
    KERNEL(const __grid_constant__ Arguments op AND_GIVEN) {
  const Row row(Tile(blockIdx.x / kTileRows * kSlices), blockIdx.x % kTileRows);
  const int column = 4 * threadIdx.x;
  follow_previous_grid();
  if (!row.exists || column >= kWidth) return;
  const PartialRow* slices = PartialRow::of(op, row);
  float largest = kLowest;
#pragma unroll
  for (int slice = 0; slice < kSlices; ++slice) largest = fmaxf(largest, slices[slice].largest);
  float total = 0;
  float sums[4] = {};
#pragma unroll
  for (int slice = 0; slice < kSlices; ++slice) {
    const float decay = decay_between(slices[slice].largest, largest);
    const auto part = Bytes<16>::at(slices[slice].sums + column);
    total += slices[slice].total * decay;
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += __uint_as_float(part.words[i]) * decay;
  }
  let_next_grid_start();
#pragma unroll
  for (float& sum : sums) sum *= inverse_of(total);
  store_y<4>(op, row, column, sums);
}
