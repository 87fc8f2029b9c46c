#pragma once

#include "templates/cuda/common/ptx.cuh"

// In the order of shapejit::Activation.
enum Activation { kNone, kRelu, kRelu6, kSigmoid, kHswish, kSilu, kGelu };

DEVICE float sigmoid(float v) {
  return __fdividef(1, 1 + __expf(-v));
}

DEVICE float activate(float v) {
  if (kActivation == kRelu) return at_least(v, 0);
  if (kActivation == kRelu6) return at_most(at_least(v, 0), 6);
  if (kActivation == kSigmoid) return sigmoid(v);
  if (kActivation == kHswish) return v * __saturatef(v * (1.f / 6) + 0.5f);
  if (kActivation == kSilu) return v * sigmoid(v);
  if (kActivation == kGelu) return 0.5f * v * (1 + erff(v * 0.70710678f));
  return v;
}

DEVICE int activate(int v) {
  return kActivation == kRelu && v < 0 ? 0 : v;
}
