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
  // What is taken during each step, and what is first taken at it.
  std::vector<std::vector<Range>> during(schedule.steps.size());
  std::vector<std::vector<Range>> starting(schedule.steps.size());
  for (const Life& life : lives) {
    std::vector<Range> taken = during[life.first];
    for (std::size_t step = life.first + 1; step <= life.last; ++step)
      taken.insert(taken.end(), starting[step].begin(), starting[step].end());
    Storage& storage = schedule.storages[life.storage];
    const int64_t bytes = round_up(storage.bytes, kAlignment);
    storage.offset = tightest_gap(std::move(taken), bytes);
    const Range own(storage.offset, storage.offset + bytes);
    starting[life.first].push_back(own);
    for (std::size_t step = life.first; step <= life.last; ++step) during[step].push_back(own);
    schedule.workspace_bytes = std::max(schedule.workspace_bytes, own.second);
  }
}

}  // namespace shapejit::graph
