// What a normalization knows of a row of terms.
//
// The pivot is their maximum, or roughly their mean. The sums are of distances from it, so a large
// mean costs no accuracy.
#pragma once

#include "templates/cuda/nest/views.cuh"

// Of a row, or of a slice of one. For softmax, `sum` is of the distances' exponentials.
struct alignas(16) Summary {
  float count, pivot, sum, squares;
};

DEVICE float exponential_below(float value, float largest) {
  return approximate_exp2((value - largest) * kLog2E);
}

struct alignas(16) Normalizer {
  static DEVICE Normalizer of(const Summary& row) {
    if constexpr (kKind == Kind::softmax) return {row.pivot, 0, approximate_reciprocal(row.sum)};
    const float share = approximate_reciprocal(row.count);
    const float shift = kKind == Kind::layer ? row.sum * share : 0;
    const float variance = at_least(row.squares * share - shift * shift, 0);
    return {row.pivot, shift, rsqrtf(variance + kEps)};
  }

  // Of a term's distance from the pivot, or for softmax of that one's exponential.
  DEVICE float scaled(float distance) const {
    return (kKind == Kind::layer ? distance - shift : distance) * scale;
  }

  float pivot, shift, scale;
};

DEVICE float distance_from(float pivot, float term) {
  if constexpr (kKind == Kind::softmax) return exponential_below(term, pivot);
  return kKind == Kind::layer ? term - pivot : term;
}
