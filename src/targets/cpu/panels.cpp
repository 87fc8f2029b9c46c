#include "src/targets/cpu/panels.hpp"

#include <algorithm>

namespace shapejit::cpu {
namespace {

/// Elements in a lane of four bytes.
template <class Element>
constexpr int64_t kDepth = 4 / sizeof(Element);

/// Fills whole lanes of one row. The two dense cases are spelled out so that they vectorize.
template <class Element>
[[gnu::always_inline]] inline void fill_lanes(const std::int8_t* __restrict from,
                                              int64_t depth_stride, Axis columns,
                                              Element* __restrict to) {
  const auto fill = [&](int64_t down, int64_t across) __attribute__((always_inline)) {
    for (int64_t c = 0; c < columns.extent; ++c) {
      for (int64_t d = 0; d < kDepth<Element>; ++d)
        to[c * kDepth<Element> + d] = Element{from[c * across + d * down]};
    }
  };
  if (columns.stride == 1) {
    fill(depth_stride, 1);
  } else if (depth_stride == 1) {
    fill(1, columns.stride);
  } else {
    fill(depth_stride, columns.stride);
  }
}

/// `to` is the first column's lane in the row of step 0.
template <class Element>
[[gnu::target("avx2")]] void place_in_panel(const std::int8_t* from, Axis depths, Axis columns,
                                            int64_t first_depth, int64_t width, Element* to) {
  constexpr int64_t kLane = kDepth<Element>;
  for (int64_t d = 0; d < depths.extent;) {
    const int64_t depth = first_depth + d;
    Element* row = to + depth / kLane * width * kLane + depth % kLane;
    if (depth % kLane == 0 && d + kLane <= depths.extent) {
      fill_lanes(from + d * depths.stride, depths.stride, columns, row);
      d += kLane;
      continue;
    }
    for (int64_t c = 0; c < columns.extent; ++c)
      row[c * kLane] = Element{from[d * depths.stride + c * columns.stride]};
    ++d;
  }
}

template <class Element>
[[gnu::target("avx2")]] void sum_columns_of(const Element* __restrict rows, int64_t steps,
                                            int64_t width, std::int32_t* __restrict sums) {
  std::fill_n(sums, width, 0);
  for (int64_t step = 0; step < steps; ++step, rows += width * kDepth<Element>) {
    for (int64_t c = 0; c < width; ++c) {
      for (int64_t d = 0; d < kDepth<Element>; ++d) sums[c] += rows[c * kDepth<Element> + d];
    }
  }
}

}  // namespace

void Panels::place_bytes(const std::byte* from, Axis depths, Axis columns, int64_t first_depth,
                         int64_t first_column, std::byte* panels) const {
  for (int64_t done = 0; done < columns.extent;) {
    const int64_t column = first_column + done;
    const Axis part{std::min(columns.extent - done, width - column % width), columns.stride};
    const auto* source = reinterpret_cast<const std::int8_t*>(from) + done * columns.stride;
    std::byte* to = panels + column / width * panel_bytes() + offset_of_step(0) +
                    column % width * numerics.lane_bytes();
    if (numerics.operand_bytes() == 1) {
      place_in_panel(source, depths, part, first_depth, width, reinterpret_cast<std::int8_t*>(to));
    } else {
      place_in_panel(source, depths, part, first_depth, width, reinterpret_cast<std::int16_t*>(to));
    }
    done += part.extent;
  }
}

void Panels::sum_columns(std::byte* panel) const {
  auto* sums = reinterpret_cast<std::int32_t*>(panel);
  const std::byte* rows = panel + offset_of_step(0);
  if (numerics.operand_bytes() == 1) {
    sum_columns_of(reinterpret_cast<const std::int8_t*>(rows), steps, width, sums);
  } else {
    sum_columns_of(reinterpret_cast<const std::int16_t*>(rows), steps, width, sums);
  }
}

}  // namespace shapejit::cpu
