// Packed weights of 4 or 8 bits, and how they become halves in registers.
//
// Each 16 columns of a half of a matrix are one run in memory, in pieces of 512 bytes. A lane has
// 16 of those bytes, which hold what mma takes from it for 64 terms of 4 bits, or 32 of 8. Each
// half of a word holds one half of several registers, the first in its lowest bits.
#pragma once

#include "templates/cuda/linear/tile.cuh"

constexpr int kPairsInAWord = 16 / kBits;
constexpr u32 kLowBits = (1 << kBits) - 1;

// With few tokens it is cheaper to scale the sums of a line than its weights.
constexpr bool kScalesSums = !USES_WGMMA && kTokens <= 16 && kGroup != 32;

// A row of the 16, whose weights share a scale and a zero point.
class Widener {
 public:
  // kShift is where its values are in each half of a word.
  template <int kShift>
  static DEVICE Widener of(u32 scale, u32 zero) {
    const u32 zeros = (zero & kLowBits) * (kBoth << kShift);
    return {scale * kBoth, offset_values<kShift>(zeros) ^ kSigns};
  }

  // The difference is exact, so a weight is rounded at most once.
  template <int kShift>
  DEVICE u32 widened(u32 word) const {
    u32 pair = offset_values<kShift>(word);
    if constexpr (!kHasTopBit || kHasZeros) pair = fma(pair, kOnes, negated_zeros);
    return kScalesSums ? pair : fma(pair, scales, kSigns);
  }

  u32 scales, negated_zeros;

 private:
  static constexpr bool kIsBf16 = kType == kBf16;
  // bf16 has 7 bits of fraction.
  static constexpr bool kHasTopBit = kIsBf16 && kBits == 8;
  static constexpr u32 kBoth = 0x10001, kSigns = 0x8000 * kBoth;
  static constexpr u32 kOnes = (kIsBf16 ? 0x3F80 : 0x3C00) * kBoth;

  static DEVICE u32 fma(u32 x, u32 y, u32 addend) { return half_pair_fma<kIsBf16>(x, y, addend); }

  // Each value plus a constant. It becomes the fraction of a power of two, in which bit kShift
  // counts 1.
  template <int kShift>
  static DEVICE u32 offset_values(u32 word) {
    constexpr u32 kPower = (kIsBf16 ? 0x4300 : 0x6400 - kShift * 0x400) * kBoth;
    if constexpr (!kHasTopBit) return masked_into<(kLowBits << kShift) * kBoth>(word, kPower);
    // 128 + the low bits, less 128 if the top bit is set and else 256.
    return fma(masked_into<0x7F * kBoth>(word, kPower), kOnes,
               masked_into<0x80 * kBoth>(~word, kPower | kSigns));
  }
};

// A warp's weights in one line of a band.
class WeightLine {
 public:
  DEVICE WeightLine(Slot slot, u32 warp, int band, u32 line) {
    const u32 column = column_of(warp, band);
#pragma unroll
    for (int piece = 0; piece < kBits / 4; ++piece) {
      load_shared<4>(words_ + 4 * piece,
                     weights_in(slot, half_of(band)) +
                         place_in<BoxOfW>(column / 16, line * kBits + piece * 4 + own_lane() / 8,
                                          own_lane() % 8 * 16));
    }
#pragma unroll
    for (u32 i = 0; i < kLineGroups; ++i) {
      const u32 group = kStageGroups == 1 ? 0 : line * kLineDepth / max(kGroup, 1) + i;
      const u32 index =
          (half_of(band) * kStageGroups + group) * kTileColumns + column + own_lane() / 4;
      upper_[i] = widener_at<0>(slot, index);
      lower_[i] = widener_at<kShiftOfLower>(slot, index + 8);
    }
  }

  DEVICE void load(int quarter, u32 (&fragment)[4]) const {
    const int group = quarter * kLineGroups / 4;
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const u32 word = words_[(4 * quarter + i) / kPairsInAWord] >> i % kPairsInAWord * kBits;
      fragment[i] = upper_[group].widened<0>(word);
      fragment[i + 1] = lower_[group].widened<kShiftOfLower>(word >> (kBits - kShiftOfLower));
    }
  }

  // Of row g, or of row g + 8.
  DEVICE float scale(bool is_lower) const {
    return value_of<kType>((is_lower ? lower_ : upper_)[0].scales);
  }

 private:
  static constexpr int kLineGroups = kGroup == 32 ? 2 : 1;
  // The fraction of f16 has room for a second 4 bits, which saves a shift.
  static constexpr int kShiftOfLower = kType == kF16 && kBits == 4 ? 4 : 0;

  template <int kShift>
  static DEVICE Widener widener_at(Slot slot, u32 index) {
    const u32 zeros = scales_of(slot) + 2 * kHalves * kStageGroups * kTileColumns;
    return Widener::of<kShift>(in_shared<u16>(scales_of(slot) + 2 * index),
                               kHasZeros ? in_shared<u8>(zeros + index) : 1 << (kBits - 1));
  }

  u32 words_[kBits];
  Widener upper_[kLineGroups], lower_[kLineGroups];  // Of rows g and g + 8.
};

// A thread makes one word.
extern "C" __global__ void __launch_bounds__(layout::kPackThreads)
    shapejit_pack(const u8* values, u32* packed) {
  constexpr u32 kPieces = kLinesOfW / 4, kRuns = ceil_div(kN, 16);
  const u64 index = u64{blockIdx.x} * layout::kPackThreads + threadIdx.x;
  u64 rest = index;
  const u32 in_lane = take_digit(rest, 4), lane = take_digit(rest, 32);
  const u32 piece = take_digit(rest, kPieces), run = take_digit(rest, kRuns),
            half = take_digit(rest, kHalves);
  if (packed == nullptr || rest >= max(kExperts, 1)) return;
  u32 word = 0;
#pragma unroll
  for (int place = 0; place < 2 * kPairsInAWord; ++place) {
    const u32 pair = (4 * piece + in_lane) * kPairsInAWord + place % kPairsInAWord;
    const u32 column = 16 * run + pair % 2 * 8 + lane / 4;
    const u32 term = pair / 2 * 8 + lane % 4 * 2 + place / kPairsInAWord;
    if (column >= kN || term >= kK) continue;
    const u8 value = values[static_cast<long long>(rest) * Source::kExpertStride +
                            (half * kN + column) * Source::kRowStride + term * Source::kTermStride];
    word |= (value & kLowBits) << place * kBits;
  }
  packed[index] = word;
}
