// Adds the slices of a product's reduction in order, with a thread for each output.
#include "templates/cuda/doubles/output.cuh"

extern "C" __global__ void KERNEL(const __grid_constant__ Arguments op AND_GIVEN) {
  Count number = Count(blockIdx.x) * blockDim.x + threadIdx.x;
  Place place;
  place.column = take_digit(number, kN);
  place.row = take_digit(number, kM);
  place.matrix = number;
  follow_previous_grid();
  if (place.matrix >= kBatch) return;
  double sum = 0, total = 0;
#pragma unroll 16
  for (int slice = 0; slice < kSlices; ++slice) {
    sum += Place{place.matrix * kSlices + slice, place.row, place.column}.value_in<Partial>(op);
    if (slice % 16 == 15) carry(sum, total);
  }
  *place.in<C>(op) = result_of(op, place, sum + total);
}
