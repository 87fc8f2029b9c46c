// Which tiles a persistent block takes.
#pragma once

#include "templates/cuda/common/ptx.cuh"

// Calls visit(number, turn, is_last) for every gridDim-th tile.
template <class Visit>
DEVICE void for_each_own_tile(u32 tiles, const Visit& visit) {
#pragma unroll 1
  for (u32 turn = 0; turn * gridDim.x + blockIdx.x < tiles; ++turn) {
    const u32 number = turn * gridDim.x + blockIdx.x;
    visit(number, turn, number + gridDim.x >= tiles);
  }
}
