// The time of a launch.
#include <algorithm>

#include "src/operations/transpose/cuda/launch.hpp"

namespace shapejit::transpose {
namespace {

const gpu::Costs::OfWay& costs_of(Launch::Way way) {
  const gpu::Costs& all = gpu::costs();
  if (way == Launch::Way::staged) return all.staged;
  if (way == Launch::Way::throttled) return all.throttled;
  if (way == Launch::Way::prefetched) return all.prefetched;
  if (way == Launch::Way::by_wide_words) return all.by_wide_words;
  return way == Launch::Way::by_words ? all.by_words : all.direct;
}

/// The pages of 2 MB that a tile touches on one side.
double pages_of(const Box& box, Side side) {
  constexpr double kPageBytes = 2 << 20;
  double pages = 1;
  for (const BoxAxis& axis : box.axes) {
    const double stride = real(std::abs(axis.stride(side))) * real(box.element_bytes);
    pages *= 1 + real(axis.tile - 1) * std::min(stride / kPageBytes, 1.0);
  }
  return pages;
}

/// The bytes that memory could move in the time of one tile.
double cost_in_bytes(const Launch& launch) {
  const auto& cost = gpu::costs().transpose;
  const Box& box = launch.box;
  double overlap = 1;
  for (const BoxAxis& axis : box.axes)
    overlap *= real(axis.tiles() * axis.tile) / real(axis.extent);
  // Overlapping tiles split only the sectors at the ends of y's whole runs.
  double split_in_y = 1;
  for (const BoxAxis& axis : box.axes) {
    if (axis.overlap > 0) split_in_y = 1 / real(axis.tiles());
  }
  double bytes = 0;
  for (const Side side : {Side::x, Side::y}) {
    const auto& own = side == Side::x ? gpu::costs().x_runs : gpu::costs().y_runs;
    const int64_t alignment = box.run_alignment(side);
    const bool is_crowded = launch.is_prefetched() && side == Side::y && alignment < 128;
    const double runs = real(box.bytes(side)) / real(box.run(side) * box.element_bytes);
    bytes += real(box.bytes(side)) * (cost.overlap_share + (1 - cost.overlap_share) / overlap) +
             own.page * pages_of(box, side) +
             runs * (own.run +
                     (alignment < 32 ? own.split_sector * (side == Side::y ? split_in_y : 1) : 0) +
                     (alignment < 128 ? own.split_line : 0) + (is_crowded ? cost.crowding : 0));
  }
  return bytes * costs_of(launch.way).memory;
}

}  // namespace

double Launch::estimated_seconds() const {
  const auto& cost = gpu::costs().transpose;
  const auto& own = costs_of(way);
  const double units = real(words ? words->words() : count_of(walks.units));
  const double reads = units * real(words ? words->passes : walks.store.count);
  const double accesses =
      words ? units + cost.word * real(words->pieces() + 5 * words->words_of_slab() +
                                       4 * count_of(words->stores))
            : units * real(walks.pack) + (is_staged() ? real(count_of(walks.loads)) : 0);
  const double apart =
      real(std::abs(box.axes[0].x_stride)) * real(walks.store.count * box.element_bytes);
  const double lines_per_read = is_staged() || words ? 0 : std::min(apart / 4, 32.0);
  const double per_read = own.read + cost.scattered_read * lines_per_read +
                          (!words && walks.store.axes > 1 ? cost.odd_read : 0);

  const double busy =
      real(ceil_div(box.tiles(), gpu.multiprocessors)) *
      gpu::overlapped(2, {cost.tile, (own.access * accesses + per_read * reads) / 32});
  const double passes = (accesses + reads / 4) / real(shape().threads);
  const double latency = real(ceil_div(box.tiles(), wave())) * (own.latency + own.pass * passes);
  const double memory =
      real(box.tiles()) * cost_in_bytes(*this) / gpu.memory_bytes_per_second * gpu.hertz;
  const double start = own.start - (leaves_room() ? cost.early_gain : 0) +
                       cost.tail_byte * real(box.bytes(Side::y)) + cost.tail_pass * passes;
  return (start + gpu::overlapped(cost.overlap, {busy, latency, memory})) / gpu.hertz;
}

}  // namespace shapejit::transpose
