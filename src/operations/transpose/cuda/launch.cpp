#include "src/operations/transpose/cuda/launch.hpp"

#include <algorithm>
#include <ranges>

#include "src/core/checks.hpp"

namespace shapejit::transpose {
namespace {

/// A generic tile spans at most this many of the innermost axes of x, and of y.
constexpr std::size_t kGenericAxesPerSide = 2;

/// On an H200, prefetches 2 to 4 MB ahead gain alike, and those 8 MB ahead lose.
constexpr int64_t kBytesAhead = 3 << 20;
constexpr int64_t kMostEarlyBytes = 12 << 20;

template <class Items, class Get>
std::vector<int64_t> each(const Items& items, const Get& get) {
  std::vector<int64_t> values(items.size());
  std::ranges::transform(items, values.begin(), get);
  return values;
}

/// Blocks go in y's order, except that tiles which share a line of x run together. Sharing a sector
/// of y matters more still.
std::vector<BoxAxis> in_order_of_blocks(const Box& box) {
  std::vector<std::size_t> order = box.order(Side::y);
  const auto bring_first = [&](Side side) {
    const auto next = std::ranges::find_if(box.order(side),
                                           [&](std::size_t i) { return box.axes[i].tiles() > 1; });
    if (next != box.order(side).end())
      std::ranges::stable_partition(order, [&](std::size_t i) { return i == *next; });
  };
  if (box.run_alignment(Side::x) < 128) bring_first(Side::x);
  if (box.run_alignment(Side::y) < 32) bring_first(Side::y);
  std::vector<BoxAxis> axes;
  axes.reserve(order.size());
  for (const std::size_t i : order) axes.push_back(box.axes[i]);
  return axes;
}

}  // namespace

// Its source must be the same for every move, so each list has a fixed length.
Launch Launch::generic(const Move& move, const gpu::Architecture& architecture) {
  const int64_t size = move.element_bytes;
  Box box(move, size, 32 * size, 128 * size);
  for (std::size_t i = kGenericAxesPerSide; i < box.axes.size(); ++i) {
    const auto nearest_in_x = box.order(Side::x) | std::views::take(kGenericAxesPerSide);
    if (std::ranges::count(nearest_in_x, i) == 0) box.axes[i].tile = 1;
  }
  Launch launch(std::move(box), Way::generic, architecture);
  launch.walks.loads = {{1}};
  launch.walks.units.resize(2 * kGenericAxesPerSide, {1});
  return launch;
}

bool Launch::fits() const {
  if (is_generic()) return box.tiles() <= kMaxExtent;
  if (is_by_words()) return words && box.tiles() <= kMaxExtent && resident() > 0;
  // Loads too short for cp.async are in flight together only if they make one batch.
  const bool waits = is_staged() && walks.load.count * box.element_bytes < 4 &&
                     count_of(walks.loads) > 16 * shape().threads;
  return !waits && box.bytes(Side::y) <= kMostTileBytes && box.tiles() <= kMaxExtent &&
         (!is_throttled() || box.tiles() > 16 * gpu.multiprocessors);
}

cuda::LaunchShape Launch::shape() const {
  if (is_generic()) return {box.tiles(), 256, 0};
  if (words) {
    return {box.tiles(), round_up(even_part(words->words_of_slab(), 512), 32), words->shared_bytes};
  }
  const int64_t units = count_of(walks.units);
  const int64_t most_threads = units * walks.pack >= 1024 || box.tiles() < 512 ? 256 : 128;
  int64_t shared = is_staged() ? round_up(box.bytes(Side::x), 128) : 0;
  // Unused shared memory keeps more blocks off an SM than it takes to keep memory busy. They would
  // only make its accesses less orderly.
  const int64_t in_flight = (is_prefetched() ? 48 : 56) << 10;
  const int64_t enough = std::max<int64_t>(ceil_div(in_flight, box.bytes(Side::x)), 3);
  if (is_throttled()) shared = std::max(shared, gpu.shared_bytes / enough / 1024 * 1024 - 1024);
  return {box.tiles(), round_up(even_part(units, most_threads), 32), shared};
}

int64_t Launch::resident() const {
  const cuda::LaunchShape launch = shape();
  return gpu.resident_blocks(launch.threads, 40, launch.shared_bytes);
}

cuda::Prelude Launch::prelude() const {
  double reach = real(std::max(box.x_offset, box.y_offset));
  for (const BoxAxis& axis : box.axes) {
    reach += real(axis.extent + axis.padding) *
             real(std::max(std::abs(axis.x_stride), std::abs(axis.y_stride)));
  }
  std::vector<BoxAxis> grid = in_order_of_blocks(box);
  // Moving elements in halves adds an axis.
  if (is_generic()) grid.resize(kMostAxes + 1, {{1, 0, 0}});
  Walks spread = walks;
  if (is_staged()) spread.spread_over_banks();

  // A line would bring in far more than a shorter run.
  const int64_t run_bytes = is_generic() ? 0 : box.run(Side::x) * box.element_bytes;
  const bool prefetches = run_bytes >= 32;
  const int64_t tile_bytes = box.bytes(Side::x);
  const auto overlaps = [](const BoxAxis& axis) { return axis.overlap > 0 ? 1 : 0; };
  const auto cut = std::ranges::find_if(grid, overlaps);

  cuda::Prelude text(is_generic() || reach > real(kMaxExtent), {.all = is_generic()});
  text.fixed_int("kElementBytes", box.element_bytes)
      .fixed_int("kThreads", shape().threads)
      .variable_index("kOffsetOfX", box.x_offset)
      .variable_index("kOffsetOfY", box.y_offset)
      .list("Tiles", each(grid, &BoxAxis::tiles))
      .list("Steps", each(grid, &BoxAxis::step))
      .list("LastSteps", each(grid, [](const BoxAxis& axis) { return axis.extent - axis.tile; }))
      .list("StridesOfX", each(grid, &BoxAxis::x_stride))
      .list("StridesOfY", each(grid, &BoxAxis::y_stride))
      .fixed_int("kFirstWave", prefetches ? std::min(wave(), kMostEarlyBytes / tile_bytes) : 0)
      .list("OverlappedAxis", each(grid, overlaps))
      .fixed_index("kLastOverlappedStep", cut != grid.end() ? cut->extent - cut->tile : 0)
      .fixed_int("kStoredElements", is_generic() ? 0 : box.run(Side::y));
  if (words) {
    words->specialize(text);
    return text;
  }
  return text.fixed_bool("kStaged", is_staged())
      .fixed_int("kLoadCount", spread.load.count)
      .fixed_int("kLoads", count_of(spread.loads))
      .list("LoadExtents", each(spread.loads, &Digit::extent))
      .list("LoadStrides", each(spread.loads, &Digit::source))
      .fixed_int("kLoadsPerRun", prefetches ? box.run(Side::x) / walks.load.count : 1)
      .fixed_int("kLinesPerRun",
                 prefetches ? ceil_div(run_bytes + 128 - box.run_alignment(Side::x), 128) : 1)
      .fixed_int("kAhead", prefetches && is_prefetched() ? kBytesAhead / tile_bytes : 0)
      .fixed_int("kSwizzleBytes", spread.swizzle_bytes)
      .fixed_int("kStoreCount", spread.store.count)
      .fixed_int("kPack", spread.pack)
      .variable_index("kPackStride", spread.pack_stride)
      .fixed_int("kPackAlong", spread.pack_along)
      .variable_int("kUnits", count_of(spread.units))
      .list("UnitExtents", each(spread.units, &Digit::extent))
      .list("UnitSources", each(spread.units, &Digit::source))
      .list("UnitTargets", each(spread.units, &Digit::target))
      .list("UnitPositions", each(spread.units, &Digit::position))
      .list("UnitAlongs", each(spread.units, &Digit::along))
      .list("RunExtents", each(spread.run, &Digit::extent))
      .list("RunSources", each(spread.run, &Digit::source))
      .variable_int("kUnpadded", box.axes[0].tile)
      .variable_int("kPadding", box.axes[0].padding);
}

}  // namespace shapejit::transpose
