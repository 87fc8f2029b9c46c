// From a tile's sums to y. They pass through shared memory, which turns them so that a thread has
// neighbouring columns, and is where the slices of a reduction meet.
//
// With one slice, a team takes kPassTokens at a time, in a row for each. With several, all sums
// stay as the tensor cores laid them out, since a store to another block costs the same for 16
// bytes as for 4. Each block of a cluster gets those of its share of the columns.
#pragma once

#include "templates/cuda/linear/multiply.cuh"

constexpr int kTeamThreads = kSlices > 1 ? kThreads : 32 * kTeamWarps;
constexpr int kTeamColumns = kSlices > 1 ? kTileColumns / kSplit : 16 * kTeamWarps* kBandsOfAHalf;
constexpr int kPassTokens = smaller(kSlices > 1 ? 32 : 16, BoxOfX::kLines);
// The 4 spreads a warp's stores over the banks.
constexpr int kPitch = kHalves * kTeamColumns + 4;

DEVICE u32 own_team() {
  return kTeamThreads == kThreads ? 0 : threadIdx.x / kTeamThreads;
}

DEVICE u32 place_in_rows(u32 token, int half, u32 column) {
  return shared_memory() + Ring::kSumsOffset +
         4 * ((own_team() * kPassTokens + token) * kPitch + half * kTeamColumns + column);
}

// The sums are registers, so the pass must become a constant.
template <int kFirst = 0>
DEVICE void write_rows(const Sums& sums, u32 warp, int first) {
  if (first != kFirst) {
    if constexpr (kFirst + kPassTokens < BoxOfX::kLines)
      write_rows<kFirst + kPassTokens>(sums, warp, first);
    return;
  }
#pragma unroll
  for (int band = 0; band < kBands; ++band) {
#pragma unroll
    for (int i = 0; i < 4 * ceil_div(kPassTokens, 8); ++i) {
      const u32 token = i / 4 * 8 + own_lane() % 4 * 2 + i % 2;
      const u32 column = column_of(warp, band) % kTeamColumns + i / 2 % 2 * 8 + own_lane() / 4;
      if (kPassTokens % 8 == 0 || token < kPassTokens)
        in_shared<float>(place_in_rows(token, half_of(band), column)) = sums[band][kFirst / 2 + i];
    }
  }
}

// Where the 128 sums of 16 columns by 8 tokens start.
DEVICE u32 place_of_fragment(u32 slice, int half, u32 column, u32 token) {
  const u32 run = (slice * kHalves + half) * (kTeamColumns / 16) + column / 16;
  return shared_memory() + Ring::kSumsOffset + 512 * (run * (kTokens / 8) + token / 8);
}

DEVICE void send_fragments(const Sums& sums, const Tile& tile, u32 warp) {
  const u32 slice = blockIdx.x % kSplit * kWarpsK + warp / kWarpsN;
#pragma unroll
  for (int band = 0; band < kBands; ++band) {
    const u32 column = column_of(warp, band);
#pragma unroll
    for (int token = 0; token < kTokens; token += 8) {
      if (token + own_lane() % 4 * 2 >= tile.tokens) continue;
      const u32 to =
          place_of_fragment(slice, half_of(band), column % kTeamColumns, token) + 16 * own_lane();
      const auto four = Vector<kF32, 4>::of(sums[band] + token / 2);
      if constexpr (kSplit > 1) {
        store_to_peer(column / kTeamColumns, to, four.words);
      } else {
        store_shared(to, four.words);
      }
    }
  }
}

// Of four neighbouring columns, with the slices added in order.
DEVICE void read_sums(float* sums, u32 token, int half, u32 column) {
  if constexpr (kSlices == 1)
    return load_shared<4>(reinterpret_cast<u32*>(sums),
                          place_in_rows(token % kPassTokens, half, column));
  const u32 within = 16 * (column % 8 * 4 + token % 8 / 2) + 4 * (column % 16 / 8 * 2 + token % 2);
#pragma unroll
  for (int i = 0; i < 4 * kSlices; ++i) {
    const float sum =
        in_shared<float>(place_of_fragment(i / 4, half, column, token) + within + i % 4 * 64);
    sums[i % 4] = i < 4 ? sum : sums[i % 4] + sum;
  }
}

// A thread's vector of y in a pass. Making it starts its loads.
class Output {
 public:
  DEVICE void load(const Arguments& op, const Tile& tile, int first_token, u32 number) {
    // Neighbouring threads go the way that spreads their reads over the banks.
    const u32 run = kSlices > 1 ? number / kPassTokens : number % (kTeamColumns / kWidth);
    const u32 in_pass = kSlices > 1 ? number % kPassTokens : number / (kTeamColumns / kWidth);
    column_ = run * kWidth;
    token_ = first_token + in_pass;
    place_.at[0] = tile.first_token + token_;
    place_.at[1] = tile.first_column + (blockIdx.x % kSplit + own_team()) * kTeamColumns + column_;
    exists_ =
        number < kPassTokens * kTeamColumns / kWidth && token_ < tile.tokens && place_.at[1] < kN;
    if (!exists_) return;
    operands_.load(op, place_);
    if constexpr (kScalesAtEnd) {
      x_scale_ = tile.x_scale(op, token_);
#pragma unroll
      for (int i = 0; i < kHalves * kWidth; ++i)
        w_scales_[i] = tile.w_scale(op, i / kWidth, place_.at[1] - tile.first_column + i % kWidth);
    }
  }

  DEVICE void store(const Arguments& op) const {
    if (!exists_) return;
    float sums[kHalves * kWidth];
#pragma unroll
    for (int half = 0; half < kHalves; ++half)
      read_sums(sums + half * kWidth, token_, half, column_);
#pragma unroll
    for (int i = 0; kScalesAtEnd && i < kHalves * kWidth; ++i)
      sums[i] = sums[i] * w_scales_[i] * x_scale_;
    float values[kWidth];
#pragma unroll
    for (int i = 0; i < kWidth; ++i)
      values[i] = kHalves == 1 ? sums[i] : activate(sums[i]) * sums[(kHalves - 1) * kWidth + i];
    operands_.apply(values);
    store_y<kWidth>(op, place_.offset<Y>(), values, place_.count());
  }

 private:
  Place place_;
  u32 token_, column_;
  bool exists_;
  Operands operands_;
  float x_scale_, w_scales_[kHalves * kWidth];
};

DEVICE void finish(const Arguments& op, const Tile& tile, const Sums& sums, u32 warp) {
  constexpr int kOutputs = ceil_div(kPassTokens * kTeamColumns / kWidth, kTeamThreads);
  Output outputs[kOutputs];
  const auto load = [&](int first) {
#pragma unroll
    for (int i = 0; i < kOutputs; ++i)
      outputs[i].load(op, tile, first, i * kTeamThreads + threadIdx.x % kTeamThreads);
  };
  load(0);
  if constexpr (kSplit > 1) {
    exchange_in_cluster([&] { send_fragments(sums, tile, warp); });
  } else if constexpr (kSlices > 1) {
    sync_team<kTeamThreads>(0);  // The sums take the place of the stages.
    send_fragments(sums, tile, warp);
    sync_team<kTeamThreads>(0);
  }
#pragma unroll 1
  for (int first = 0; first < tile.tokens; first += kPassTokens) {
    if constexpr (kSlices == 1) {
      sync_team<kTeamThreads>(own_team());
      write_rows(sums, warp, first);
      sync_team<kTeamThreads>(own_team());
    }
#pragma unroll
    for (const Output& output : outputs) output.store(op);
    if (first + kPassTokens < tile.tokens) load(first + kPassTokens);
  }
}
