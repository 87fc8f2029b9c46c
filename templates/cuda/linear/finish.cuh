// From a tile's sums to y. They pass through shared memory, which turns them so that a thread has
// neighbouring columns, and is where the slices of a reduction meet.
//
// It has a row for each slice and token, with the columns of each half. With one slice it holds only
// kPassTokens at a time. In a cluster each block gets the sums of its share of the columns.
#pragma once

#include "templates/cuda/linear/tile.cuh"

constexpr int kTeamThreads = kSlices > 1 ? kThreads : 32 * kTeamWarps;
constexpr int kTeamColumns = kSlices > 1 ? kTileColumns / kSplit : 16 * kTeamWarps * kBandsOfAHalf;
constexpr int kPassTokens = smaller(16, BoxOfX::kLines);
constexpr int kHeldTokens = kSlices > 1 ? BoxOfX::kLines : kPassTokens;
// The 4 spreads a warp's stores over the banks.
constexpr int kPitch = kHalves * kTeamColumns + 4;

DEVICE u32 own_team() {
  return kTeamThreads == kThreads ? 0 : threadIdx.x / kTeamThreads;
}

DEVICE u32 held_sum(u32 slice, u32 token, int half, u32 column) {
  return shared_memory() + Ring::kSumsOffset +
         4 * (((own_team() + slice) * kHeldTokens + token) * kPitch + half * kTeamColumns + column);
}

// Those of the tokens from kFirst on.
template <int kFirst>
DEVICE void hand_over(const Sums& sums, const Tile& tile, u32 warp) {
  const u32 slice = blockIdx.x % kSplit * kWarpsK + warp / kWarpsN;
#pragma unroll
  for (int band = 0; band < kBands; ++band) {
#pragma unroll
    for (int i = 0; i < 4 * ceil_div(smaller(kHeldTokens, kTokens - kFirst), 8); ++i) {
      const u32 token = i / 4 * 8 + own_lane() % 4 * 2 + i % 2;
      const u32 first_column = column_of(warp, band) + i / 2 % 2 * 8;
      const u32 to = held_sum(slice, token, half_of(band), first_column % kTeamColumns + own_lane() / 4);
      if ((kSlices > 1 || kHeldTokens % 8 != 0) && token >= tile.tokens) continue;
      if constexpr (kSplit > 1) {
        store_float_to_peer(first_column / kTeamColumns, to, sums[band][kFirst / 2 + i]);
      } else {
        in_shared<float>(to) = sums[band][kFirst / 2 + i];
      }
    }
  }
}

// The sums are registers, so the pass must become a constant.
template <int kFirst = 0>
DEVICE void hand_over_pass(const Sums& sums, const Tile& tile, u32 warp, int first) {
  if (first == kFirst) return hand_over<kFirst>(sums, tile, warp);
  if constexpr (kFirst + kPassTokens < BoxOfX::kLines) hand_over_pass<kFirst + kPassTokens>(sums, tile, warp, first);
}

// A thread's vector of y in a pass. Making it starts its loads.
class Output {
 public:
  DEVICE void load(const Arguments& op, const Tile& tile, int first_token, u32 number) {
    column_ = number % (kTeamColumns / kWidth) * kWidth;
    const u32 in_pass = number / (kTeamColumns / kWidth);
    token_ = kSlices > 1 ? first_token + in_pass : in_pass;
    place_.at[0] = tile.first_token + first_token + in_pass;
    place_.at[1] = tile.first_column + (blockIdx.x % kSplit + own_team()) * kTeamColumns + column_;
    exists_ = in_pass < kPassTokens && first_token + in_pass < tile.tokens && place_.at[1] < kN;
    if (!exists_) return;
    operands_.load(op, place_);
    if constexpr (kScalesAtEnd) {
      x_scale_ = operand<float>(op, kXScalesView)[1LL * place_.at[0] * XScales::kTokenStride];
#pragma unroll
      for (int i = 0; i < kHalves * kWidth; ++i) {
        const Index column = i / kWidth * kN + place_.at[1] + smaller(i % kWidth, place_.count() - 1);
        w_scales_[i] = operand<float>(op, kWScalesView)[tile.expert * WScales::kExpertStride + column * WScales::kColumnStride];
      }
    }
  }

  DEVICE void store(const Arguments& op) const {
    if (!exists_) return;
    float sums[kHalves * kWidth] = {};
#pragma unroll
    for (int part = 0; part < kSlices * kHalves; ++part) {
      const int half = part % kHalves;
      const float4 four = in_shared<float4>(held_sum(part / kHalves, token_, half, column_));
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        float& sum = sums[half * kWidth + i];
        sum = part < kHalves ? (&four.x)[i] : sum + (&four.x)[i];
      }
    }
#pragma unroll
    for (int i = 0; kScalesAtEnd && i < kHalves * kWidth; ++i) sums[i] = sums[i] * w_scales_[i] * x_scale_;
    float values[kWidth];
#pragma unroll
    for (int i = 0; i < kWidth; ++i)
      values[i] = kHalves == 1 ? sums[i] : activate(sums[i]) * sums[(kHalves - 1) * kWidth + i];
    operands_.apply(values);
    store_y<kWidth>(op, place_.offset<Y>(), values, place_.count());
  }

 private:
  static constexpr bool kScalesAtEnd = kIsFp8 && kGroup == 0;

  Place place_;
  u32 token_, column_;
  bool exists_;
  Operands operands_;
  float x_scale_, w_scales_[kHalves * kWidth];
};

// Every thread of a cluster comes here once. The first barrier says that all blocks have started.
template <class Send>
DEVICE void exchange_in_cluster(const Send& send) {
  __syncwarp();
  wait_for_cluster();
  send();
  __syncwarp();
  publish_to_cluster();
  wait_for_cluster();
}

DEVICE void finish(const Arguments& op, const Tile& tile, const Sums& sums, u32 warp) {
  constexpr int kOutputs = ceil_div(kPassTokens * kTeamColumns / kWidth, kTeamThreads);
  Output outputs[kOutputs];
  const auto load = [&](int first) {
#pragma unroll
    for (int i = 0; i < kOutputs; ++i) outputs[i].load(op, tile, first, i * kTeamThreads + threadIdx.x % kTeamThreads);
  };
  load(0);
  if constexpr (kSplit > 1) {
    exchange_in_cluster([&] { hand_over<0>(sums, tile, warp); });
  } else if constexpr (kSlices > 1) {
    hand_over<0>(sums, tile, warp);
    sync_team<kTeamThreads>(0);
  }
#pragma unroll 1
  for (int first = 0; first < tile.tokens; first += kPassTokens) {
    if constexpr (kSlices == 1) {
      sync_team<kTeamThreads>(own_team());
      hand_over_pass(sums, tile, warp, first);
      sync_team<kTeamThreads>(own_team());
    }
#pragma unroll
    for (const Output& output : outputs) output.store(op);
    if (first + kPassTokens < tile.tokens) load(first + kPassTokens);
  }
}
