// The blocks of a reduction add up in C, or in scratch memory on their way to a formula. If they
// are too many for one chain (templates/chains.hpp), a thread now and then carries its part of the
// sums into totals of its own.
#pragma once

#include <array>

#include "src/operations/gemm/cpu/blocking.hpp"
#include "templates/chains.hpp"

namespace shapejit::gemm {

class Totals {
 public:
  explicit Totals(const GemmBlocking& blocking);

  /// How many panels a thread may take through the reduction together.
  int64_t most_panels() const { return most_panels_; }
  /// From one row's sums to the next: in C or, if there is a formula, in scratch memory. Their
  /// columns adjoin, if there are totals at all.
  int64_t row_stride() const { return row_stride_; }
  int64_t scratch_bytes() const { return scratch_bytes_; }

  /// Some rows and panels of C, on their way through the reduction.
  class Block;

 private:
  /// A product that packs nothing has no workspace, and needs none for a few rows' totals.
  static constexpr int64_t kStackBytes = 32 << 10;

  cpu::Partition columns_;
  int64_t depth_blocks_, row_stride_;
  bool is_f64_;
  int64_t most_panels_ = columns_.count();
  int64_t scratch_bytes_ = 0;
};

class Totals::Block {
 public:
  /// `sums` is at the first panel.
  Block(const Totals& totals, std::byte* sums, int64_t rows, int64_t first_panel, int64_t end_panel,
        std::byte* scratch);

  /// Comes before each block of the reduction. Before the last one, it gives the sums their totals
  /// back.
  void make_room(int64_t depth_block) {
    if (depth_block >= kLongestChain) move_sums(depth_block);
  }

 private:
  void move_sums(int64_t depth_block);

  const Totals& totals_;
  std::byte* sums_;
  int64_t rows_, columns_;
  alignas(double) std::array<std::byte, kStackBytes> stack_;
  std::byte* memory_;
};

}  // namespace shapejit::gemm
