// Adds a patch to the sums of a depthwise layer's weight gradient, with x and dy where they lie.
// The taps in the padding are left out: rows by the caller, and columns by the code.
#pragma once

#include <map>

#include "src/operations/conv/cpu/weight_gradient.hpp"
#include "templates/x86/lane_products.hpp"

namespace shapejit::conv {

class DepthwiseGradient {
 public:
  /// `next_tap` is the step among the sums. The blocking must outlive it.
  DepthwiseGradient(const GradientBlocking& blocking, int64_t next_tap);

  /// For every patch that has so many channels and images, unless it is there.
  void emit(x86::Assembler& a, int64_t channels, int64_t images);
  void add(const x86::CodeBlock& code, const Call& call, int64_t first_channel, int64_t channels,
           const GradientBlocking::Patch& patch, float* sums) const;

 private:
  using Runs = std::vector<x86::LaneProducts::Run>;

  const GradientBlocking& b_;
  int64_t next_tap_;
  std::vector<Runs> bands_;  // For each part of the scanlines, its runs with the same rows of taps.
  std::vector<Runs> cuts_;   // The distinct ones of a scanline's parts.
  std::vector<int64_t> cut_of_part_;
  // By channels, images, scanlines, rows of taps, and cut.
  std::map<std::array<int64_t, 5>, std::size_t> functions_;
};

}  // namespace shapejit::conv
