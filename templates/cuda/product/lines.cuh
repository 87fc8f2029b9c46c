// How products keep an operand, in shared memory and as packed weights: in lines of 128 bytes.
//
// A line holds one step of the reduction for one row of A or column of B. In a transposed operand
// it holds one position of the reduction for kStepDepth rows or columns, and the lines of a step
// follow each other. The 16-byte pieces of a line are swizzled as wgmma and TMA expect, which also
// keeps ldmatrix free of bank conflicts.
//
// Packed weights are in the LineOrder of templates/layouts.hpp.
#pragma once

#include "templates/cuda/common/operands.cuh"

DEVICE const Element* packed_lines(const Operands& op, const Part& part, Index step, Index line) {
  return op.b + (part.sample * kPackedSampleStride + part.group * kPackedGroupStride +
                 (step * kPackedLines + line) * kStepDepth);
}

DEVICE int packed_filter_sum(const Operands& op, const Part& part, Index column) {
  return reinterpret_cast<const int*>(packed_lines(op, part, kSteps, 0))[column];
}
