// Puts an operand in one of the orders of templates/layouts.hpp. It is compiled with each kernel
// that takes a packed operand, so that packing never needs a compiler of its own.
//
// A block takes 32 filters through some of their positions, and a thread one run at a time. A warp
// has 8 filters by 4 runs, which uses whole sectors whichever way the source lies.
#pragma once

#include "templates/cuda/common/elements.cuh"

// As the kernels round the other operand, and so that a NaN stays one when its low bits are
// dropped.
DEVICE u32 weight_as_tf32(u32 bits) {
  return isnan(__uint_as_float(bits)) ? 0x7FC00000 : round_to_tf32(bits);
}

template <class Order>
DEVICE void pack(const Element* elements, u8* packed, const layout::PackSource& source,
                 const Order& order) {
  constexpr int kRun = ceil_div(Order::run_bytes(kType == kF32 && !kTf32), kElementBytes);
  constexpr int kRunsAtOnce = layout::kPackThreads / layout::kPackFilters;
  constexpr bool kSums = kQuantized && Order::kHasSums;
  if (packed == nullptr) return;

  u32 block = blockIdx.x;
  const u32 filter_blocks = (source.packed_filters - 1) / layout::kPackFilters + 1;
  const u32 warp = threadIdx.x / 32;
  const u32 in_block = warp % 4 * 8 + threadIdx.x % 8;
  const long long filter = 1LL * (block % filter_blocks) * layout::kPackFilters + in_block;
  block /= filter_blocks;
  const u32 part = block % source.parts;
  const u32 group = part % u32(source.packed_groups);
  const long long first = block / source.parts * source.block_positions;
  const long long end = min(first + source.block_positions, source.positions);
  const bool is_real = filter < source.filters && group < source.groups;
  const bool is_packed = filter < source.packed_filters;
  Count whole = filter;
  const Index left = take_digit(whole, source.starts_w);
  const Index top = take_digit(whole, source.starts_h);
  const Index in_run = take_digit(whole, source.filter_run);
  elements += source.origin + part / u32(source.packed_groups) * source.sample_stride +
              group * source.group_stride + 1LL * whole * source.run_stride +
              in_run * source.filter_stride + top * source.row_stride + left * source.column_stride;

  int sum = 0;
#pragma unroll 1
  for (long long position = first + (warp / 4 * 4 + threadIdx.x % 32 / 8) * kRun;
       is_packed && position < end; position += kRunsAtOnce * kRun) {
    const u32 tap = Count(position) / source.tap_depth;
    u32 channel = Count(position) - Count(tap) * source.tap_depth;
    u32 plane = tap / source.kernel_w / source.kernel_h;
    u32 row = tap / source.kernel_w % source.kernel_h;
    u32 column = tap % source.kernel_w;
    Vector<kType, kRun> run;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      u32 bits = 0;
      if (is_real && plane < source.kernel_d && channel < source.channels)
        bits = elements[plane * source.plane_stride + row * source.row_stride +
                        column * source.column_stride + channel * source.channel_stride];
      if constexpr (kSums) sum += value_of<kWeightType>(bits);
      if constexpr (kTf32) bits = source.rounds_to_tf32 ? weight_as_tf32(bits) : bits;
      run.set(i, bits);
      if (++channel == source.tap_depth) channel = 0, ++column;
      if (column == source.kernel_w) column = 0, ++row;
      if (row == source.kernel_h) row = 0, ++plane;
    }
    run.store(packed + order.place(part, filter, position * kElementBytes));
  }

  if constexpr (kSums) {
    // Such a block has all of its filters' positions.
    int* const sums = &in_shared<int>(shared_memory());
    sum += __shfl_xor_sync(~0U, sum, 8);
    sum += __shfl_xor_sync(~0U, sum, 16);
    const bool speaks = threadIdx.x % 32 < 8;
    if (speaks && warp >= 4) sums[in_block] = sum;
    __syncthreads();
    if (speaks && warp < 4 && is_packed)
      *reinterpret_cast<int*>(packed + order.place_of_sum(part, filter)) = sum + sums[in_block];
  }
}

#define PACKING_KERNEL(name, Order)                                              \
  extern "C" __global__ void __launch_bounds__(layout::kPackThreads)             \
      name(const Element* elements, u8* packed, const layout::PackSource source, \
           const layout::Order order) {                                          \
    pack(elements, packed, source, order);                                       \
  }

#ifdef ORDER_OF_A
PACKING_KERNEL(shapejit_pack_a, ORDER_OF_A)
#endif
#ifdef ORDER_OF_B
PACKING_KERNEL(shapejit_pack_b, ORDER_OF_B)
#endif
