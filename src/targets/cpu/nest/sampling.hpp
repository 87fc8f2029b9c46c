// Pooling and resizing, one axis at a time.
//
// An item is a segment of one scanline of y, for a block of channels. Its taps down the image are
// combined into a strip in scratch memory, and the taps across are then taken from that. Both steps
// look their taps up in small tables. Every output has the same number there: where it has fewer,
// its last one is repeated, with no weight to speak of.
#pragma once

#include "src/targets/cpu/nest/loops.hpp"

namespace shapejit::cpu {

struct SamplingBlocking {
  SamplingBlocking(const NestProblem& its_problem, bool with_lanes_across, x86::Isa isa);

  bool fits() const;
  bool may_stream() const;

  static std::string algorithm() { return "taps"; }
  std::string parameters() const;
  int64_t items() const;
  Cycles estimate() const;
  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  const Loop& images() const { return problem.nest.loops[0]; }
  const Loop& channels() const { return problem.nest.loops[1]; }
  const Loop& scanlines() const { return problem.nest.loops[2]; }
  const Loop& pixels() const { return problem.nest.loops[3]; }
  const layout::SampledAxis<int64_t>& down() const { return problem.nest.sampled[0]; }
  const layout::SampledAxis<int64_t>& across() const { return problem.nest.sampled[1]; }

  /// The most that one tap of so many neighbouring outputs spans, less 1.
  int64_t spread_of(int64_t outputs) const;
  /// The pixels of x in a strip.
  int64_t strip_pixels() const;
  int source_vectors() const;
  /// From one tap's entries to the next's, in the table of the taps across.
  int64_t table_row() const { return round_up(segment, vectors.lanes()); }

  NestProblem problem;
  x86::VectorType vectors;
  bool lanes_across;  ///< They run along the pixels, and else along the channels.
  bool streams = false;
  int64_t segment, channel_block;
};

}  // namespace shapejit::cpu
