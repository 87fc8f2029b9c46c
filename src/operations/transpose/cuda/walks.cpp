#include "src/operations/transpose/cuda/walks.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

namespace shapejit::transpose {
namespace {

constexpr int64_t kLanes = 32;
constexpr int64_t kLineBytes = 128;
constexpr int64_t kSectorBytes = 32;

/// The mean of measure(first, end) over the first few warps of a walk.
template <class Measure>
double mean_over_warps(const Walk& walk, const Measure& measure) {
  const int64_t count = std::min(count_of(walk), 4 * kLanes);
  double sum = 0;
  for (int64_t first = 0; first < count; first += kLanes)
    sum += measure(first, std::min(first + kLanes, count));
  return sum / real(ceil_div(count, kLanes));
}

/// The digit's first `low` values, and the rest.
std::array<Digit, 2> cut(const Digit& digit, int64_t low) {
  return {{{low, digit.source, digit.target, digit.position, digit.along},
           {digit.extent / low, digit.source * low, digit.target * low, digit.position * low,
            digit.along * low}}};
}

/// Cuts a digit after `low` values, and brings enough of a later one into the cut to fill a warp.
Walk interposed(Walk walk, std::size_t first, int64_t low, std::size_t later) {
  const auto at = [&](std::size_t index) {
    return walk.begin() + static_cast<std::ptrdiff_t>(index);
  };
  int64_t across =
      std::min(ceil_div(kLanes, count_of({at(0), at(first)}) * low), walk[later].extent);
  while (walk[later].extent % across != 0) ++across;
  const auto [along_low, along_high] = cut(walk[first], low);
  const auto [across_low, across_high] = cut(walk[later], across);
  walk[first] = along_low;
  walk[later] = across_high;
  walk.insert(at(first + 1), {across_low, along_high});
  return walk;
}

}  // namespace

int64_t offset_at(const Walk& walk, int64_t number, int64_t Digit::* stride) {
  int64_t offset = 0;
  for (const Digit& digit : walk) {
    offset += number % digit.extent * (digit.*stride);
    number /= digit.extent;
  }
  return offset;
}

int64_t count_of(const Walk& walk) {
  int64_t count = 1;
  for (const Digit& digit : walk) count *= digit.extent;
  return count;
}

Walks::Walks(const Box& box, bool staged)
    : element_bytes(box.element_bytes), load(box.access(Side::x)), store(box.access(Side::y)) {
  std::vector<int64_t> sources(box.axes.size());
  int64_t dense = 1;
  for (std::size_t rank = 0; rank < box.axes.size(); ++rank) {
    const std::size_t i = box.order(Side::x)[rank];
    const BoxAxis& axis = box.axes[i];
    sources[i] = staged ? dense : axis.x_stride;
    dense *= axis.tile;
    if (rank + 1 == load.axes) {
      loads.push_back({dense / load.count, load.count > 1 ? load.count : axis.x_stride});
    } else if (rank >= load.axes && axis.tile > 1) {
      loads.push_back({axis.tile, axis.x_stride});
    }
  }

  for (std::size_t i = 0; i < store.axes; ++i)
    run.push_back({box.axes[i].length(Side::y), sources[i]});
  units.push_back({count_of(run) / store.count, 0, store.count * box.axes[0].y_stride, store.count,
                   store.count});
  for (std::size_t i = store.axes; i < box.axes.size(); ++i) {
    const BoxAxis& axis = box.axes[i];
    if (axis.tile == 1) continue;
    Digit digit{axis.tile, sources[i], axis.y_stride, 0,
                i < box.axes_of_run(Side::y) ? axis.y_stride : 0};
    if (staged && sources[i] == 1) {
      across_ = units.size();
      while (pack * element_bytes < 4 && axis.tile % (2 * pack) == 0) pack *= 2;
      pack_stride = axis.y_stride;
      pack_along = digit.along;
      digit = cut(digit, pack)[1];
    }
    units.push_back(digit);
  }
}

double Walks::passes_per_read() const {
  const int64_t words = ceil_div(element_bytes, 4);
  return mean_over_warps(units, [&](int64_t first, int64_t end) {
    // A pass serves 128 bytes' worth of lanes, and one word of each bank.
    int64_t passes = 0;
    for (int64_t part = first; part < end; part += kLanes / words) {
      std::set<int64_t> wanted;
      for (int64_t unit = part; unit < std::min(end, part + kLanes / words); ++unit) {
        const int64_t position = offset_at(units, unit, &Digit::position);
        const int64_t byte = element_bytes * (offset_at(units, unit, &Digit::source) +
                                              offset_at(run, position, &Digit::source));
        wanted.insert((byte ^ (byte / swizzle_bytes % 8 * 16)) / 4);
      }
      std::array<int64_t, kLanes> in_bank{};
      for (const int64_t word : wanted) ++in_bank[word % kLanes];
      passes += std::ranges::max(in_bank);
    }
    return real(passes) / real(ceil_div((end - first) * words, kLanes));
  });
}

double Walks::cycles_per_store() const {
  // Measured on an H200, a store of part of a sector costs far more than a conflict.
  constexpr double kPerLine = 3;
  constexpr double kPerPartOfSector = 12;

  const double in_memory = mean_over_warps(units, [&](int64_t first, int64_t end) {
    std::map<int64_t, int64_t> in_sector;
    std::set<int64_t> lines;
    for (int64_t unit = first; unit < end; ++unit) {
      const int64_t byte = offset_at(units, unit, &Digit::target) * element_bytes;
      in_sector[byte / kSectorBytes] += store.count * element_bytes;
      lines.insert(byte / kLineBytes);
    }
    const auto parts = std::ranges::count_if(
        in_sector, [](const auto& sector) { return sector.second < kSectorBytes; });
    return kPerLine * real(std::ssize(lines)) + kPerPartOfSector * real(parts);
  });
  return in_memory +
         passes_per_read() * real(store.count * ceil_div(element_bytes, 4)) / real(pack);
}

void Walks::spread_over_banks() {
  Walks start = *this;
  start.try_orders(*this);
  if (start.pack == 1) return;
  // With no packing, neighbouring lanes can store neighbouring short rows.
  start.units[start.across_] = {start.units[start.across_].extent * start.pack, 1,
                                start.pack_stride, 0, start.pack_along};
  start.pack = 1;
  start.try_orders(*this);
}

void Walks::try_orders(Walks& best) const {
  // A few lanes go along y, and the next ones along x.
  std::vector<Walk> orders = {units};
  int64_t lanes = 1;
  for (std::size_t first = 0; first < across_; lanes *= units[first++].extent) {
    for (int64_t low = 2; low <= units[first].extent && lanes * low <= kLanes; ++low) {
      if (units[first].extent % low == 0) orders.push_back(interposed(units, first, low, across_));
    }
  }
  const int64_t between_lanes = round_up(store.count * run[0].source * element_bytes, kLineBytes);

  double least = best.cycles_per_store();
  Walks trial = *this;
  for (const Walk& order : orders) {
    for (const int64_t swizzle :
         {kNoSwizzle, between_lanes, kLineBytes, 2 * kLineBytes, 4 * kLineBytes, 8 * kLineBytes}) {
      trial.units = order;
      trial.swizzle_bytes = swizzle;
      if (const double cost = trial.cycles_per_store(); cost < least) {
        least = cost;
        best = trial;
      }
    }
  }
}

}  // namespace shapejit::transpose
