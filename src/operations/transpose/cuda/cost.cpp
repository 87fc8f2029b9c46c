// The time of a launch. src/targets/gpu/cost_model.hpp says where the constants come from.
#include <algorithm>

#include "src/operations/transpose/cuda/launch.hpp"

namespace shapejit::transpose {
namespace {

// For each Launch::Way.
constexpr double kStart[] = {1280, 1410, 1190, 1950};
constexpr double kLatency[] = {999, 955, 903, 662};
constexpr double kPerPass[] = {22.9, 6.9, 25.4, 185};
constexpr double kPerRead[] = {0.753, 0.301, 0.3, 0.3};
constexpr double kMemoryFactor[] = {1.04, 0.995, 0.985, 0.957};
// For x, and for y: what a run costs beyond its bytes, and more if it starts within a sector or a
// line, or has a page to itself.
constexpr double kPerRun[] = {2.8, 7.82};
constexpr double kPerSplitSector[] = {13.5, 53.3};
constexpr double kPerSplitLine[] = {13.4, 0.751};
constexpr double kPerPage[] = {3.1, 5.58};

constexpr double kEarlyGain = 257;
constexpr double kPerTile = 270;
constexpr double kPerAccess = 0.691;
constexpr double kPerScatteredRead = 0.334;
constexpr double kPerOddRead = 1.03;
/// Prefetched lines take room in L2 from the lines of y that are still being put together.
constexpr double kCrowding = 3.21;
/// Of the bytes that two overlapping tiles both move, L2 serves the rest.
constexpr double kOverlapShare = 0.128;
/// The last tiles run with the GPU half empty.
constexpr double kPerByteOfTile = 0.0148;
constexpr double kOverlap = 10.5;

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
  const Box& box = launch.box;
  double overlap = 1;
  for (const BoxAxis& axis : box.axes)
    overlap *= real(axis.tiles() * axis.tile) / real(axis.extent);
  double bytes = 0;
  for (const Side side : {Side::x, Side::y}) {
    const int i = static_cast<int>(side);
    const int64_t alignment = box.run_alignment(side);
    const bool is_crowded = launch.is_prefetched() && side == Side::y && alignment < 128;
    const double runs = real(box.bytes(side)) / real(box.run(side) * box.element_bytes);
    bytes += real(box.bytes(side)) * (kOverlapShare + (1 - kOverlapShare) / overlap) +
             kPerPage[i] * pages_of(box, side) +
             runs * (kPerRun[i] + (alignment < 32 ? kPerSplitSector[i] : 0) +
                     (alignment < 128 ? kPerSplitLine[i] : 0) + (is_crowded ? kCrowding : 0));
  }
  return bytes * kMemoryFactor[static_cast<int>(launch.way)];
}

}  // namespace

double Launch::estimated_seconds() const {
  const int mode = static_cast<int>(way);
  const double units = real(count_of(walks.units));
  const double reads = units * real(walks.store.count);
  const double accesses =
      units * real(walks.pack) + (is_staged() ? real(count_of(walks.loads)) : 0);
  const double apart =
      real(std::abs(box.axes[0].x_stride)) * real(walks.store.count * box.element_bytes);
  const double lines_per_read = is_staged() ? 0 : std::min(apart / 4, 32.0);
  const double per_read = kPerRead[mode] + kPerScatteredRead * lines_per_read +
                          (walks.store.axes > 1 ? kPerOddRead : 0);

  const double busy = real(ceil_div(box.tiles(), gpu.multiprocessors)) *
                      std::max(kPerTile, (kPerAccess * accesses + per_read * reads) / 32);
  const double latency =
      real(ceil_div(box.tiles(), wave())) *
      (kLatency[mode] + kPerPass[mode] * (accesses + reads / 4) / real(shape().threads));
  const double memory =
      real(box.tiles()) * cost_in_bytes(*this) / gpu.memory_bytes_per_second * gpu.hertz;
  const double start =
      kStart[mode] - (leaves_room() ? kEarlyGain : 0) + kPerByteOfTile * real(box.bytes(Side::y));
  return (start + gpu::overlapped(kOverlap, {busy, latency, memory})) / gpu.hertz;
}

}  // namespace shapejit::transpose
