// Cuts a thread's sums into chains, as templates/chains.hpp describes. The prelude gives the
// longest chain of FMAs and of tensor-core products, in terms.
#pragma once

#include "templates/cuda/common/elements.cuh"

// `Sums` is an array of any rank, and each of its sums gets at most kTerms terms. Short sums,
// integers and doubles cost nothing.
template <class Sums, int kLongestChain, long long kTerms, bool kInRegisters = true>
class Chains {
 public:
  static constexpr bool kIsLong = !kQuantized && kTerms > kLongestChain;

  DEVICE Chains() {
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) totals()[quad] = {};
  }

  // Comes before up to `terms` more are added.
  DEVICE void make_room(Sums& sums, int terms) {
    if (must_end_before(terms)) end_chain(sums);
  }

  // These two are make_room(), for a caller that has to wait for its sums in between.
  DEVICE bool must_end_before(int terms) {
    if constexpr (!kIsLong) return false;
    const bool is_full = room_ < terms;
    room_ = (is_full ? kLongestChain : room_) - terms;
    return is_full;
  }

  DEVICE void end_chain(Sums& sums) {
    for_each(sums, [](float& sum, float& total) {
      const float grown = total + sum;
      // After many chains, what the addition loses starts the next one.
      constexpr bool kCarries = kTerms > 64LL * kLongestChain;
      sum = kCarries && isfinite(grown) ? (total - grown) + sum : 0;
      total = grown;
    });
  }

  // Calls add(turn), which adds kTermsPerTurn, for each of the turns.
  template <int kTurns, int kTermsPerTurn, int kUnroll, class Add>
  DEVICE void add_each(Sums& sums, const Add& add) {
    constexpr int kRun = kIsLong ? smaller(kTurns, kLongestChain / kTermsPerTurn) : kTurns;
#pragma unroll 1
    for (u32 first = 0; first < kTurns; first += kRun) {
      make_room(sums, kRun * kTermsPerTurn);
#pragma unroll kUnroll
      for (u32 turn = 0; turn < kRun; ++turn) {
        if (kTurns % kRun == 0 || first + turn < kTurns) add(first + turn);
      }
    }
  }

  // Leaves the whole sums in the array.
  DEVICE void collect(Sums& sums) {
    for_each(sums, [](float& sum, float& total) { sum += total; });
  }

 private:
  static constexpr int kQuads = kIsLong ? ceil_div(sizeof(Sums), sizeof(float4)) : 0;

  // An index that the compiler cannot see through keeps them in local memory.
  DEVICE float4* totals() { return totals_ + (kInRegisters ? 0 : opaque(0LL)); }

  template <class Visit>
  DEVICE void for_each(Sums& sums, const Visit& visit) {
    float* const floats = reinterpret_cast<float*>(&sums);
    float4* const quads = totals();
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      float4 four = quads[quad];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if ((4 * quad + i) * sizeof(float) < sizeof(Sums))
          visit(floats[4 * quad + i], (&four.x)[i]);
      }
      quads[quad] = four;
    }
  }

  int room_ = kLongestChain;
  float4 totals_[kIsLong ? kQuads : 1];
};

// For known_or(), of the steps of a generic kernel's reduction.
constexpr int kMostSteps = 0x7FFFFFFF;
