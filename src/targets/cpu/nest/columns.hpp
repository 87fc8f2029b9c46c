// Reductions and normalizations down the columns of x, as over the pixels in nhwc or the channels
// in nchw. Registers hold the sums of only a cache line or two of columns, and memory is slow to
// give such narrow strips. So an item is a wide block of columns, whose sums lie in scratch memory.
#pragma once

#include "src/targets/cpu/nest/loops.hpp"

namespace shapejit::cpu {

struct ColumnsBlocking {
  /// Empty unless the nest, which is simplified, has that form.
  static std::optional<ColumnsBlocking> of(const NestProblem& problem, Nest nest, x86::Isa isa);

  bool may_stream() const;

  static std::string algorithm() { return "columns"; }
  std::string parameters() const { return streams ? "streamed" : "plain"; }
  int64_t items() const;
  Cycles estimate() const;
  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  const Loop& columns() const { return nest.loops.rbegin()[1]; }
  const Loop& rows() const { return nest.loops.back(); }

  NestProblem problem;
  x86::VectorType vectors;
  Nest nest;
  int64_t group;  ///< So many neighbouring columns are normalized together.
  int64_t width;  ///< Of a block.
  bool streams = false;
};

}  // namespace shapejit::cpu
