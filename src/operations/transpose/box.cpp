#include "src/operations/transpose/box.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <ranges>

namespace shapejit::transpose {
namespace {

constexpr int64_t kLineBytes = 128;

/// A length near `wanted` whose tiles overlap little, and start on as large a boundary as they can.
int64_t length_near(int64_t wanted, int64_t extent, int64_t stride_bytes) {
  const auto cost = [&](int64_t length) {
    const double overlap = real(round_up(extent, length)) / real(extent);
    const int64_t boundary = std::gcd(length * stride_bytes, kLineBytes);
    const double distance = real(std::abs(length - wanted)) / real(wanted);
    return overlap + 4 / real(boundary) + 0.1 * distance;
  };
  const int64_t step = std::max<int64_t>(wanted / 32, 1);
  int64_t best = std::min(extent, wanted);
  for (int64_t length = round_up(ceil_div(wanted * 2, 3), step);
       length <= std::min(extent, wanted * 3 / 2); length += step) {
    if (cost(length) < cost(best)) best = length;
  }
  return best;
}

}  // namespace

Box::Box(const Move& move, int64_t pointer_alignment, int64_t x_run_bytes, int64_t y_run_bytes)
    : element_bytes(move.element_bytes),
      x_offset(move.x_offset),
      y_offset(move.y_offset),
      alignment(pointer_alignment) {
  for (const MoveAxis& axis : move.axes | std::views::reverse) axes.push_back({axis});
  if (axes.empty()) axes.push_back({{1, 1, 1}});
  y_order_.resize(axes.size());
  std::iota(y_order_.begin(), y_order_.end(), 0);
  x_order_ = y_order_;
  std::ranges::stable_sort(x_order_, {}, [&](std::size_t i) { return axes[i].nearness_in_x(); });
  if (axes.front().padding > 0) axes.front().tile = axes.front().extent;
  grow(Side::x, x_run_bytes);
  grow(Side::y, y_run_bytes);
}

void Box::grow(Side side, int64_t run_bytes) {
  int64_t so_far = element_bytes;
  for (const std::size_t i : order(side)) {
    BoxAxis& axis = axes[i];
    const int64_t wanted = (run_bytes + so_far / 2) / so_far;
    if (wanted > axis.tile) {
      axis.tile = std::max(axis.tile, axis.extent <= wanted * 3 / 2
                                          ? axis.extent
                                          : length_near(wanted, axis.extent, so_far));
    }
    if (axis.tile < axis.extent) return;
    so_far *= axis.length(side);
  }
}

bool Box::overlap_by_a_sector(int64_t sector_bytes) {
  if (axes_of_run(Side::y) == 0 || axes.front().padding > 0) return false;
  BoxAxis& cut = axes[axes_of_run(Side::y) - 1];
  const int64_t stride_bytes = cut.y_stride * element_bytes;
  const int64_t aligned = std::min(run_alignment(Side::y), alignment);
  // Lengths that are multiples of this keep the runs as aligned as they are.
  const int64_t grain = aligned / std::gcd(aligned, stride_bytes);
  const int64_t overlap = round_up(ceil_div(sector_bytes - aligned, stride_bytes), grain);
  if (run_alignment(Side::y) >= sector_bytes || cut.tiles() == 1 || cut.tile < 3 * overlap)
    return false;
  cut.overlap = overlap;
  const int64_t even = overlap + round_up(ceil_div(cut.extent - overlap, cut.tiles()), grain);
  if (even * 10 < cut.tile * 9) cut.tile = even;
  return true;
}

bool Box::overlaps() const {
  return std::ranges::any_of(axes, &BoxAxis::overlap);
}

int64_t Box::bytes(Side side) const {
  int64_t count = element_bytes;
  for (const BoxAxis& axis : axes) count *= axis.length(side);
  return count;
}

int64_t Box::tiles() const {
  int64_t count = 1;
  for (const BoxAxis& axis : axes) count *= axis.tiles();
  return count;
}

std::size_t Box::axes_of_run(Side side) const {
  int64_t length = 1;
  std::size_t count = 0;
  for (const std::size_t i : order(side)) {
    if (axes[i].stride(side) != length && axes[i].length(side) * axes[i].tiles() > 1) break;
    length *= axes[i].length(side);
    ++count;
    if (axes[i].tile < axes[i].extent) break;
  }
  return count;
}

int64_t Box::run(Side side) const {
  int64_t length = 1;
  for (const std::size_t i : order(side) | std::views::take(axes_of_run(side)))
    length *= axes[i].length(side);
  return length;
}

int64_t Box::step_beyond(Side side, std::size_t count) const {
  int64_t step = side == Side::x ? x_offset : y_offset;
  for (std::size_t rank = 0; rank < axes.size(); ++rank) {
    const BoxAxis& axis = axes[order(side)[rank]];
    const int64_t whole_tiles =
        axis.tiles() > 1 ? std::gcd(std::gcd(axis.tile, axis.extent), axis.overlap) : 0;
    step = std::gcd(step, axis.stride(side) * (rank < count || axis.extent == 1 ? whole_tiles : 1));
  }
  return step;
}

int64_t Box::run_alignment(Side side) const {
  return std::gcd(step_beyond(side, axes_of_run(side)) * element_bytes, kLineBytes);
}

Access Box::access(Side side) const {
  Access widest;
  int64_t length = 1;
  const int64_t most = std::max<int64_t>(std::min<int64_t>(alignment, 16) / element_bytes, 1);
  for (std::size_t count = 1; count <= axes_of_run(side); ++count) {
    length *= axes[order(side)[count - 1]].length(side);
    const int64_t possible = std::gcd(std::gcd(most, length), step_beyond(side, count));
    if (possible > widest.count) widest = {possible, count};
  }
  return widest;
}

std::string Box::name() const {
  std::vector<int64_t> lengths;
  for (const BoxAxis& axis : axes | std::views::reverse) lengths.push_back(axis.tile);
  return fmt::format("{}", fmt::join(lengths, "x"));
}

}  // namespace shapejit::transpose
