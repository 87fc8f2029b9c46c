// The micro-kernel's packed B: panels of columns, each with a row of lanes for every step. An
// integer panel begins with one more row, the sums of its columns.
#pragma once

#include "src/targets/cpu/numerics.hpp"

namespace shapejit::cpu {

struct Panels {
  int64_t row_bytes() const { return width * numerics.lane_bytes(); }
  /// From the start of a panel to its row for this step.
  int64_t offset_of_step(int64_t step) const {
    return (step + (numerics.is_float() ? 0 : 1)) * row_bytes();
  }
  int64_t panel_bytes() const { return offset_of_step(steps); }
  int64_t bytes_for(int64_t columns) const { return ceil_div(columns, width) * panel_bytes(); }
  x86::MatrixView view() const {
    return {.row_stride = width, .element_bytes = numerics.lane_bytes()};
  }

  /// Copies a matrix of s8 into zeroed panels, with its corner at this depth and column.
  void place_bytes(const std::byte* from, Axis depths, Axis columns, int64_t first_depth,
                   int64_t first_column, std::byte* panels) const;

  /// Writes the row of sums, once a panel is complete.
  void sum_columns(std::byte* panel) const;

  Numerics numerics;
  int64_t width;
  int64_t steps;
};

}  // namespace shapejit::cpu
