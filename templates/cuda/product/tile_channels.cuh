// Carries the bias, the scales and the formula's operands of a tile's columns to its epilogue. They
// are fetched before the main loop, one column to a thread, and handed to all the threads through
// shared memory after it.
#pragma once

// A call would make ptxas serialize the kernel's wgmmas.
#define LOOPS_OVER_LONG_FORMULAS

#include "templates/cuda/common/ptx_hopper.cuh"
#include "templates/cuda/epilogue/epilogue.cuh"
#include "templates/cuda/product/tile.cuh"

constexpr bool kUsesChannels = known_or(kBias, true) || kQuantized || kChannelOperands > 0;

class TileChannels {
 public:
  DEVICE TileChannels(const Operands& op, const Tile& tile) {
    for_each_line([&](int i, u32 line) {
      const Index column = tile.first_column + column_of(line);
      fetched_[i] = FetchedChannel(op, tile.part.group * Y::kChannels + column);
      if constexpr (kQuantized && kPacked)
        filter_sums_[i] = packed_filter_sum(op, tile.part, column);
    });
  }

  // Weights that were never packed have their filters summed as they pass.
  DEVICE void observe(const Operands& op, u32 stage) {
    if constexpr (kQuantized && !kPacked) {
      static_assert(kSplit == 1 || kPacked || !kQuantized);
      if (op.quantization.x_zero == 0) return;
      for_each_line([&](int i, u32 line) {
#pragma unroll
        for (u32 byte = 0; byte < kLoadedQuarters * kLineBytes / 4; byte += 16) {
          u32 words[4];
          load_shared<4>(words, stage + kBytesOfA + swizzled(line, byte));
#pragma unroll
          for (const u32 word : words) filter_sums_[i] = add_signed_bytes(filter_sums_[i], word);
        }
      });
      // One lane may free the stage for all, and TMA then writes where these reads were.
      if constexpr (kMethod == Method::streamed) fence_async_proxy();
      __syncwarp();
    }
  }

  // A barrier must follow.
  DEVICE void publish(const Operands& op, u32 set) const {
    if constexpr (kUsesChannels) {
      for_each_line([&](int i, u32 line) {
        const Channel channel = fetched_[i].arrived(op, filter_sums_[i]);
        const u32 to = set + column_of(line) * 4;
        store_shared(to, {bits_of(channel.bias)});
        if constexpr (kScaled) store_shared(to + kTileN * 4, {bits_of(channel.scale)});
#pragma unroll
        for (int slot = 0; slot < kChannelOperands; ++slot)
          store_shared(to + (2 + slot) * kTileN * 4, {bits_of(channel.operands[slot])});
      });
    }
  }

  template <int kCount>
  static DEVICE void read(u32 set, int column, Channel (&channels)[kCount]) {
    const auto read_row = [&](u32(&words)[kCount], int row) {
      constexpr int kWords = smaller(kCount, 4);
#pragma unroll
      for (int i = 0; i < kCount; i += kWords)
        load_shared<kWords>(words + i, set + (row * kTileN + column + i) * 4);
    };
    u32 bias[kCount] = {}, scales[kCount] = {};
    if constexpr (kUsesChannels) read_row(bias, 0);
    if constexpr (kScaled) read_row(scales, 1);
#pragma unroll
    for (int i = 0; i < kCount; ++i) channels[i] = {sum_of(bias[i]), __uint_as_float(scales[i])};
#pragma unroll
    for (int slot = 0; slot < kChannelOperands; ++slot) {
      u32 words[kCount];
      read_row(words, 2 + slot);
#pragma unroll
      for (int i = 0; i < kCount; ++i) channels[i].operands[slot] = __uint_as_float(words[i]);
    }
  }

 private:
  static constexpr int kPerThread = ceil_div(kTileN, kThreads);

  static DEVICE u32 column_of(u32 line) { return kPermuted && !kPacked ? permuted(line) : line; }

  // Not a loop that counts up from threadIdx.x: ptxas 13.0 has been seen to take such a counter for
  // the thread's index in the code that follows.
  template <class Visit>
  static DEVICE void for_each_line(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      const u32 line = i * kThreads + threadIdx.x;
      if ((i + 1) * kThreads <= kTileN || line < kTileN) visit(i, line);
    }
  }

  FetchedChannel fetched_[kPerThread];
  int filter_sums_[kPerThread] = {};
};
