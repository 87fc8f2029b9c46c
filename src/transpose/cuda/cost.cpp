// The time of a launch. src/gpu/cost_model.hpp says where the constants come from.
#include <algorithm>

#include "src/transpose/cuda/launch.hpp"

namespace shapejit::transpose {
namespace {

// For each Launch::Way.
constexpr double kStart[] = {1830, 2050, 1970};
constexpr double kLatency[] = {37, 16, 110};
constexpr double kPerPass[] = {57.6, 53.9, 25.4};
constexpr double kPerRead[] = {0.726, 0.168, 0.274};
constexpr double kMemoryFactor[] = {0.945, 0.914, 0.893};
// For x, and for y: what a run costs beyond its bytes, and more if it starts within a sector or a
// line.
constexpr double kPerRun[] = {4.56, 4.73};
constexpr double kPerSplitSector[] = {3.16, 28.4};
constexpr double kPerSplitLine[] = {5.07, 0.392};

constexpr double kPerTile = 20.5;
constexpr double kPerAccess = 0.598;
constexpr double kPerScatteredRead = 0.194;
constexpr double kPerOddRead = 1.13;

/// The more bytes are in flight, the less orderly memory is accessed.
constexpr double kPerTileKilobyte = 0.0012;

}  // namespace

double Launch::estimated_seconds() const {
  const int mode = static_cast<int>(way);
  double waste = 0;
  for (const Side side : {Side::x, Side::y}) {
    const int i = static_cast<int>(side);
    const int64_t alignment = box.run_alignment(side);
    waste += (kPerRun[i] + (alignment < 32 ? kPerSplitSector[i] : 0) +
              (alignment < 128 ? kPerSplitLine[i] : 0)) /
             real(box.run(side) * box.element_bytes);
  }
  const double units = real(count_of(walks.units));
  const double reads = units * real(walks.store.count);
  const double accesses =
      units * real(walks.pack) + (is_staged() ? real(count_of(walks.loads)) : 0);
  const double apart =
      real(std::abs(box.axes[0].x_stride)) * real(walks.store.count * box.element_bytes);
  const double lines_per_read = is_staged() ? 0 : std::min(apart / 4, 32.0);
  const double per_read = kPerRead[mode] + kPerScatteredRead * lines_per_read +
                          (walks.store.axes > 1 ? kPerOddRead : 0);
  const cuda::LaunchShape launch = shape();
  const gpu::Demand demand{
      .tiles = box.tiles(),
      .resident = gpu.resident_blocks(launch.threads, 40, launch.shared_bytes),
      .start = kStart[mode],
      .busy = kPerTile + (kPerAccess * accesses + per_read * reads) / 32,
      .latency = kLatency[mode] + kPerPass[mode] * (accesses + reads / 4) / real(launch.threads),
      .l2_bytes = 0,
      .memory_factor =
          kMemoryFactor[mode] * (1 + waste + kPerTileKilobyte * real(box.bytes(Side::y)) / 1024)};
  const double bytes = real(box.tiles()) * real(box.bytes(Side::x) + box.bytes(Side::y));
  return gpu::estimate(gpu, bytes, demand).seconds;
}

}  // namespace shapejit::transpose
