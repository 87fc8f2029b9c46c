// A product in which a block of B stays in cache, while the rows of A pass by where they lie.
//
// So A is read and C is written in the order of memory, which suits a short reduction or a small B.
// A work item is a few rows by a block of columns. A thread takes its neighbouring items together,
// and packs each block of B once for all of them.
#pragma once

#include <algorithm>
#include <memory>

#include "src/operations/gemm/cpu/factors.hpp"
#include "src/targets/cpu/partition.hpp"

namespace shapejit::gemm {

struct PassingBlocking {
  static std::string algorithm() { return "passing"; }
  std::string parameters() const {
    return fmt::format("block={}x{}x{} panel={} b={}{}{}", rows.part, columns.part, depth.part,
                       panel(), name_of(b), is_streamed ? " streamed" : "",
                       geometry.is_swapped ? " swapped" : "");
  }
  int64_t items() const { return geometry.gemm.batch * columns.count() * rows.count(); }
  cpu::Cycles estimate() const;
  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  int64_t panel() const { return int64_t{panel_vectors} * vectors.lanes(); }
  cpu::Panels panels() const { return {numerics, panel(), depth.size(0)}; }
  int64_t tile_rows() const { return x86::max_tile_rows(vectors.isa, panel_vectors); }
  double bytes_of(const Matrices& matrices) const {
    return real(matrices.distinct()) * real(matrices.rows) * real(matrices.columns) *
           vectors.lane_bytes;
  }
  /// The parts of the rows whose sums stay in L2 from one block of the reduction to the next.
  int64_t parts_together() const {
    const int64_t part_bytes = rows.part * round_up(columns.size(0), panel()) * vectors.lane_bytes;
    return std::clamp<int64_t>(depth.count() > 1 ? cpu::l2_bytes() / 4 / part_bytes : rows.count(),
                               1, rows.count());
  }

  Geometry geometry;
  x86::VectorType vectors;
  cpu::Numerics numerics;
  int panel_vectors;
  Source b;
  cpu::Partition rows{}, columns{}, depth{};
  bool is_streamed = false;
};

/// For floats, unless A is prepacked.
void add_passing_plans(const Geometry& geometry, x86::Isa isa, Plans& plans);

}  // namespace shapejit::gemm
