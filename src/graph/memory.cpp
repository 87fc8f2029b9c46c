// The largest temporaries are placed first, each in the tightest gap between those that live at the
// same time.
#include <algorithm>

#include "src/graph/schedule.hpp"

namespace shapejit::graph {
namespace {

/// A line of the GPU's L2, and two of the CPU's caches.
constexpr int64_t kAlignment = 128;

struct Life {
  int storage;
  std::size_t first, last;  ///< Steps.
};

std::vector<Life> lives_of(const Schedule& schedule) {
  std::vector<Life> lives;
  for (int storage = 0; storage < std::ssize(schedule.storages); ++storage)
    lives.push_back({storage, SIZE_MAX, 0});
  for (std::size_t step = 0; step < schedule.steps.size(); ++step) {
    for (const Step::Operand& operand : schedule.steps[step].operands) {
      Life& life = lives[operand.storage];
      life = {life.storage, std::min(life.first, step), step};
    }
  }
  std::erase_if(lives, [&](const Life& life) {
    return life.first == SIZE_MAX ||
           schedule.storages[life.storage].kind != Storage::Kind::temporary;
  });
  return lives;
}

using Range = std::pair<int64_t, int64_t>;

/// The ranges of the workspace that are taken, by step. It is a segment tree whose nodes join
/// neighbouring ranges, so its cost stays small where thousands of values live at once.
class Occupancy {
 public:
  explicit Occupancy(std::size_t steps)
      : leaves_(steps), throughout_(2 * steps), starting_(2 * steps) {}

  std::vector<Range> taken_during(const Life& life) const {
    std::vector<Range> taken;
    const auto add = [&](const Ranges& more) {
      taken.insert(taken.end(), more.begin(), more.end());
    };
    for (std::size_t node = leaves_ + life.first; node > 0; node /= 2) add(throughout_[node]);
    for_each_node_of(life, [&](std::size_t node) { add(starting_[node]); });
    return taken;
  }

  void take(const Life& life, const Range& range) {
    for (std::size_t node = leaves_ + life.first; node > 0; node /= 2) join(starting_[node], range);
    for_each_node_of(life, [&](std::size_t node) { join(throughout_[node], range); });
  }

 private:
  using Ranges = std::vector<Range>;  // In order, and apart from each other.

  static void join(Ranges& ranges, Range range) {
    const auto first = std::ranges::lower_bound(ranges, range.first, {}, &Range::second);
    const auto end = std::ranges::upper_bound(ranges, range.second, {}, &Range::first);
    if (first != end)
      range = {std::min(range.first, first->first), std::max(range.second, end[-1].second)};
    ranges.insert(ranges.erase(first, end), range);
  }

  /// The fewest that make up its steps.
  template <class Visit>
  void for_each_node_of(const Life& life, const Visit& visit) const {
    for (std::size_t first = leaves_ + life.first, end = leaves_ + life.last + 1; first < end;
         first /= 2, end /= 2) {
      if (first % 2 == 1) visit(first++);
      if (end % 2 == 1) visit(--end);
    }
  }

  std::size_t leaves_;
  std::vector<Ranges> throughout_, starting_;
};

int64_t tightest_gap(std::vector<Range> taken, int64_t bytes) {
  std::ranges::sort(taken);
  int64_t end = 0;
  std::optional<Range> best;  // Its size, and where it starts.
  for (const auto& [first, after] : taken) {
    const Range gap(first - end, end);
    if (gap.first >= bytes) best = std::min(best.value_or(gap), gap);
    end = std::max(end, after);
  }
  return best ? best->second : end;
}

}  // namespace

void plan_memory(Schedule& schedule) {
  schedule.workspace_bytes = 0;
  std::vector<Life> lives = lives_of(schedule);
  std::ranges::stable_sort(lives, std::greater(),
                           [&](const Life& life) { return schedule.storages[life.storage].bytes; });
  Occupancy occupancy(schedule.steps.size());
  for (const Life& life : lives) {
    Storage& storage = schedule.storages[life.storage];
    const int64_t bytes = round_up(storage.bytes, kAlignment);
    storage.offset = tightest_gap(occupancy.taken_during(life), bytes);
    occupancy.take(life, {storage.offset, storage.offset + bytes});
    schedule.workspace_bytes = std::max(schedule.workspace_bytes, storage.offset + bytes);
  }
}

}  // namespace shapejit::graph
