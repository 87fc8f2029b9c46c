// Softmax over keys that come a block at a time, with a lane for each query.
#pragma once

#include "jit/arithmetic.hpp"
#include "jit/x86/assembler.hpp"

namespace shapejit::x86 {

/// Turns scores into weights, which are relative to the largest score so far, and adds them to the
/// totals. Where the largest grows, the totals and the outputs so far decay first.
using RunningSoftmaxFunction = void(float* scores, float* largest, float* totals, float* outputs);

struct RunningSoftmax {
  int64_t keys, output_rows;
  int vectors;         ///< Of a row.
  int64_t row_stride;  ///< In floats.
};

/// Emits a RunningSoftmaxFunction, and returns its offset.
std::size_t emit_running_softmax(Assembler& a, const RunningSoftmax& block);

}  // namespace shapejit::x86
