// What the planners on the micro-kernel share: where a factor is read from, and what that costs.
#pragma once

#include <numeric>

#include "src/operations/gemm/geometry.hpp"
#include "src/targets/cpu/model.hpp"
#include "src/targets/cpu/panels.hpp"

namespace shapejit::gemm {

enum class Source : std::uint8_t { in_place, scratch, prepacked };

inline std::string_view name_of(Source source) {
  return source == Source::in_place  ? "in_place"
         : source == Source::scratch ? "scratch"
                                     : "prepacked";
}

/// A packed B depends on n alone, so that kernels of another m can use it.
inline int packed_panel_vectors(int64_t n, const x86::VectorType& vectors) {
  return static_cast<int>(
      std::min<int64_t>(vectors.isa == x86::Isa::avx512 ? 4 : 2, ceil_div(n, vectors.lanes())));
}

inline Packing packing_of_b(const Geometry& geometry, const cpu::Panels& panels) {
  const Matrices& b = geometry.b;
  return {.packed_bytes = b.distinct() * panels.bytes_for(b.columns),
          .format = fmt::format("panels {} {} {}x{}x{}", panels.numerics.name(), panels.width,
                                b.distinct(), b.rows, b.columns)};
}

/// A transposition takes four neighbours at a time, and any that are left cost as much as eight.
inline double partial_square_factor(int64_t neighbours) {
  return real(neighbours / 4 * 4 + (neighbours % 4 != 0 ? 8 : 0)) /
         real(std::max<int64_t>(neighbours, 1));
}

/// To bring this much of a factor into vectors along its rows, once.
inline double transposing_cycles(const Matrices& matrices, double bytes,
                                 const x86::VectorType& vectors) {
  const bool is_interleaved =
      vectors.lanes() == 16 && matrices.rows <= 3 && matrices.column_stride == matrices.rows;
  return bytes / vectors.bytes * cpu::costs().transposed_vector *
         (is_interleaved ? 1 : partial_square_factor(matrices.rows));
}

inline double packing_cycles(const Matrices& matrices, double bytes,
                             const x86::VectorType& vectors) {
  return bytes / vectors.bytes * cpu::costs().packed_vector +
         (matrices.column_stride == 1 ? 0 : transposing_cycles(matrices, bytes, vectors));
}

/// For each panel, what a byte of a transposed A costs that is read in place, `depth` columns at a
/// time. If those lie in a few sets of L1, the next tile finds none of their lines there.
inline double reread_column_cycles(const Matrices& a, int64_t depth, int64_t element_bytes) {
  constexpr double kOfSharedSets = 0.05;  // Measured on Zen 5.
  const int64_t apart = std::gcd(a.column_stride * element_bytes, cpu::kWayBytes);
  return cpu::costs().reread_columns +
         (apart >= 1024 && depth * apart > cpu::l1_bytes() ? kOfSharedSets : 0);
}

/// For one pass over C.
inline double transposed_output_cycles(const Geometry& geometry) {
  const Matrices& c = geometry.c;
  if (c.column_stride == 1) return 0;
  constexpr int64_t kRowsOfATile = 6;
  // Too few rows for a square are stored a float at a time.
  const double singly = c.rows < 3 ? 3 : 1;
  return singly * real(c.batch) * real(c.rows) * real(c.columns) * cpu::costs().transposed_output *
         partial_square_factor(std::min<int64_t>(c.rows, kRowsOfATile));
}

/// The bytes that adjoin in a block of this size, or in it and the next ones down.
inline double run_bytes(const Matrices& matrices, int64_t rows, int64_t columns,
                        const x86::VectorType& vectors) {
  const bool by_rows = matrices.column_stride == 1;
  const int64_t along = by_rows ? columns : rows;
  const bool is_whole = along >= (by_rows ? matrices.columns : matrices.rows);
  return (is_whole ? real(matrices.rows) * real(matrices.columns) : real(along)) *
         vectors.lane_bytes;
}

}  // namespace shapejit::gemm
