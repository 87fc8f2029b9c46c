// How products keep an operand, in shared memory and as packed weights: in lines of 128 bytes.
//
// A line holds one step of the reduction for one row of A or column of B. In a transposed operand
// it holds one position of the reduction for kStepDepth rows or columns, and the lines of a step
// follow each other. The 16-byte pieces of a line are swizzled as wgmma and TMA expect, which also
// keeps ldmatrix free of bank conflicts.
//
// Packed weights are [part][step][line], then for 8-bit types the sum of each of the part's
// filters. src/targets/gpu/packing.cpp writes them.
#pragma once

#include "templates/cuda/common/operands.cuh"

DEVICE u32 swizzled(u32 line, u32 byte) {
  return line * kLineBytes + (byte ^ (line % 8 * 16));
}

// Where B's lines are permuted, a thread's sums from four 8-column products are 8 neighbouring
// columns: line 8j + 2q + e holds column 8q + 2j + e.
DEVICE u32 permuted(u32 line) {
  return (line & ~0b11110U) | (line & 0b110) << 2 | (line & 0b11000) >> 2;
}

DEVICE const Element* packed_lines(const Operands& op, const Part& part, Index step, Index line) {
  return op.b + (part.sample * kPackedSampleStride + part.group * kPackedGroupStride +
                 (step * kPackedLines + line) * kStepDepth);
}

DEVICE int packed_filter_sum(const Operands& op, const Part& part, Index column) {
  return reinterpret_cast<const int*>(packed_lines(op, part, kSteps, 0))[column];
}
