// GEMM on the micro-kernel.
//
// A work item is a block of C's rows by a block of its columns. A thread takes its neighbouring
// items together, through the reduction block by block: a block of A, packed in strips, stays in L2
// while B's panels pass. Either operand may instead be prepacked, or be read where it lies. When
// all is one block and nothing is packed, the whole product is one call.
#pragma once

#include <memory>

#include "src/operations/gemm/cpu/factors.hpp"
#include "src/targets/cpu/partition.hpp"

namespace shapejit::gemm {

struct GemmBlocking {
  /// Rows in a strip of packed A: a register tile of the widest panel, on either ISA.
  static constexpr int64_t kStripRows = 6;

  std::string algorithm() const { return is_one_call() ? "one_call" : "blocked"; }
  std::string parameters() const;
  /// Floats are packed in only one way.
  std::string packed_format() const {
    return b == Source::prepacked && !numerics.is_float() ? std::string(numerics.name()) : "";
  }
  cpu::Cycles estimate() const;
  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  int64_t items() const { return geometry.gemm.batch * rows.count() * columns.count(); }
  bool is_one_call() const {
    return a == Source::in_place && b == Source::in_place && rows.count() == 1 &&
           columns.count() == 1 && depth.count() <= 1;
  }

  /// With few rows, fetching B takes as long as multiplying it, so the two are made to overlap.
  bool fetches_next_b() const {
    constexpr int64_t kFewRows = 96;
    return numerics.is_float() && b != Source::prepacked && !is_one_call() &&
           geometry.b.column_stride == 1 && rows.size(0) <= kFewRows &&
           real(columns.total) * real(depth.total * vectors.lane_bytes) > real(cpu::l2_bytes() / 2);
  }

  /// The part of the reduction that a packed operand holds.
  int64_t packed_depth(Source source) const {
    return source == Source::prepacked ? depth.total : depth.size(0);
  }

  /// Packed floats of A are [strip][run of the reduction][row][element], and integers row by row.
  int64_t a_row_bytes() const {
    return round_up(packed_depth(a) * numerics.operand_bytes(), vectors.bytes);
  }
  int64_t a_bytes(int64_t row_count) const {
    return round_up(row_count, kStripRows) * a_row_bytes();
  }

  cpu::Panels panels() const {
    return {numerics, int64_t{panel_vectors} * vectors.lanes(),
            ceil_div(packed_depth(b), numerics.depth())};
  }

  Geometry geometry;
  x86::VectorType vectors;
  cpu::Numerics numerics;
  int panel_vectors;
  Source a, b;
  cpu::Partition rows;     ///< In whole strips.
  cpu::Partition columns;  ///< In whole panels.
  cpu::Partition depth;    ///< In whole vectors; one part for integers.
};

/// For the geometry as it is, swapped or not.
void add_blocked_plans(const Geometry& geometry, const cpu::Numerics& numerics, x86::Isa isa,
                       Plans& plans);

}  // namespace shapejit::gemm
