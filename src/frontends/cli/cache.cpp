// The commands that inspect and change a cache's folder. Other processes may be using it.
#include <fmt/chrono.h>

#include <algorithm>
#include <map>

#include "jit/cache/disk_cache.hpp"
#include "src/frontends/cli/commands.hpp"
#include "src/frontends/cli/inventory.hpp"
#include "src/frontends/cli/output.hpp"
#include "src/runtime/settings.hpp"

namespace shapejit::cli {
namespace {

namespace fs = std::filesystem;
using cache::StoredFile;

fs::path folder_of(const Arguments& arguments) {
  const Settings settings(arguments.runtime);
  if (settings.cache_dir.empty())
    throw InvalidArgument("cache", "there is no folder; give --cache, or set SHAPEJIT_CACHE_DIR");
  if (fs::exists(settings.cache_dir) && !fs::is_directory(settings.cache_dir))
    throw InvalidArgument("cache", settings.cache_dir.string() + " is not a folder");
  return settings.cache_dir;
}

std::string megabytes(std::uint64_t bytes) {
  return fmt::format("{:.1f} MB", static_cast<double>(bytes) / (1 << 20));
}

/// Goes on past a file that cannot be removed.
int remove_files(const std::vector<StoredFile>& files, const Arguments& arguments) {
  int removed = 0;
  int failed = 0;
  std::uint64_t bytes = 0;
  for (const StoredFile& file : files) {
    std::error_code error;
    if (fs::remove(file.path, error)) {
      ++removed;
      bytes += file.bytes;
    } else if (error) {
      ++failed;
      fmt::print(stderr, "shapejit: cannot remove {}: {}\n", file.path.string(), error.message());
    }
  }
  fmt::print("{}", arguments.json
                       ? to_text({{"removed", removed}, {"bytes", bytes}, {"failed", failed}})
                       : fmt::format("{} files removed, {}\n", removed, megabytes(bytes)));
  return failed == 0 ? kDone : kProblemFailed;
}

}  // namespace

int cache_ls(const Arguments& arguments) {
  Json entries = Json::array();
  for (const Item& item : inventory(folder_of(arguments))) {
    if (!item.is_intact()) continue;
    const cache::Key& key = item.entry.key;
    const std::time_t last_use = std::chrono::system_clock::to_time_t(item.file.last_use);
    if (!arguments.json) {
      fmt::print("{:%F %R} {:>7} {:<7} {:<11} {}  # {}{}\n", fmt::localtime(last_use),
                 item.file.bytes, name_of(key.kind), key.target, key.problem, item.entry.plan,
                 item.state == Item::State::outdated ? " (outdated)" : "");
      continue;
    }
    entries.push_back({{"kind", name_of(key.kind)},
                       {"problem", key.problem},
                       {"target", key.target},
                       {"plan", item.entry.plan},
                       {"compiler", item.entry.compiler},
                       {"outdated", item.state == Item::State::outdated},
                       {"bytes", item.file.bytes},
                       {"last_use", last_use},
                       {"file", item.file.path.string()}});
  }
  if (arguments.json) fmt::print("{}", to_text({{"entries", entries}}));
  return kDone;
}

int cache_stats(const Arguments& arguments) {
  const fs::path folder = folder_of(arguments);
  std::map<Item::State, int> states;
  std::map<std::string, int> kernels_by_target;
  int kernels = 0;
  int tunings = 0;
  std::uint64_t bytes = 0;
  for (const Item& item : inventory(folder)) {
    ++states[item.state];
    bytes += item.file.bytes;
    if (!item.is_intact() || item.entry.key.kind == cache::Kind::link) continue;
    const bool is_tuning = item.entry.key.kind == cache::Kind::tuning;
    ++(is_tuning ? tunings : kernels);
    if (!is_tuning) ++kernels_by_target[item.entry.key.target];
  }
  const std::uint64_t limit = Settings(arguments.runtime).disk_limit;
  const Json counts = {{"kernels", kernels},
                       {"outdated", states[Item::State::outdated]},
                       {"tunings", tunings},
                       {"damaged", states[Item::State::damaged]},
                       {"unknown", states[Item::State::unknown]},
                       {"drafts", states[Item::State::draft]}};
  if (arguments.json) {
    Json all = {{"cache", folder.string()}, {"bytes", bytes}, {"limit", limit}};
    all.update(counts);
    all["targets"] = kernels_by_target;
    fmt::print("{}", to_text(all));
    return kDone;
  }
  fmt::print("{:<12} {}\n{:<12} {} of {}\n", "cache", folder.string(), "size", megabytes(bytes),
             megabytes(limit));
  for (const auto& count : counts.items())
    fmt::print("{:<12} {}\n", count.key(), count.value().get<int>());
  for (const auto& [target, count] : kernels_by_target) fmt::print("{:<12} {}\n", target, count);
  return kDone;
}

int cache_verify(const Arguments& arguments) {
  int intact = 0;
  Json faults = Json::array();
  for (const Item& item : inventory(folder_of(arguments))) {
    if (item.is_intact()) ++intact;
    if (item.fault.empty()) continue;
    faults.push_back({{"file", item.file.path.string()}, {"fault", item.fault}});
    if (!arguments.json) fmt::print("{}: {}\n", item.file.path.string(), item.fault);
  }
  fmt::print("{}",
             arguments.json
                 ? to_text({{"intact", intact}, {"faulty", faults.size()}, {"faults", faults}})
                 : fmt::format("{} entries intact, {} faulty\n", intact, faults.size()));
  return faults.empty() ? kDone : kProblemFailed;
}

int cache_prune(const Arguments& arguments) {
  std::vector<StoredFile> useless;
  std::vector<StoredFile> others;
  for (const Item& item : inventory(folder_of(arguments))) {
    const bool goes = item.state == Item::State::damaged ||
                      (arguments.outdated && item.state == Item::State::outdated);
    (goes ? useless : others).push_back(item.file);
  }
  std::ranges::copy(cache::surplus_of(others, Settings(arguments.runtime).disk_limit),
                    std::back_inserter(useless));
  return remove_files(useless, arguments);
}

int cache_clear(const Arguments& arguments) {
  std::vector<StoredFile> files = cache::list_files(folder_of(arguments));
  // Its writer is about to rename it.
  std::erase_if(files, [](const StoredFile& file) {
    return file.role == StoredFile::Role::draft && !file.is_abandoned_draft();
  });
  return remove_files(files, arguments);
}

int cache_merge(const Arguments& arguments) {
  const bool trust_shared = Settings(arguments.runtime).trust_shared_cache;
  const cache::DiskCache target(folder_of(arguments), trust_shared);
  int copied = 0;
  int present = 0;
  int failed = 0;
  for (const std::string& folder : arguments.sources) {
    const cache::DiskCache source(folder, trust_shared);
    std::vector<Item> items = inventory(folder);
    // Code first, so that no process finds a tuning without it.
    std::ranges::stable_sort(items, {}, [](const Item& item) { return item.file.role; });
    for (const Item& item : items) {
      if (item.state == Item::State::draft) continue;
      if (item.is_intact() && target.find(item.entry.key)) {
        ++present;
      } else if (const auto entry = item.is_intact() ? source.find(item.entry.key) : std::nullopt) {
        target.store(*entry);
        ++copied;
      } else {
        ++failed;
        fmt::print(stderr, "shapejit: skipped {}: {}\n", item.file.path.string(),
                   item.is_intact() ? "any user may write it; see SHAPEJIT_TRUST_SHARED_CACHE"
                                    : item.fault);
      }
    }
  }
  fmt::print("{}", arguments.json
                       ? to_text({{"copied", copied}, {"present", present}, {"failed", failed}})
                       : fmt::format("{} entries copied, {} already there, {} skipped\n", copied,
                                     present, failed));
  return failed == 0 ? kDone : kProblemFailed;
}

}  // namespace shapejit::cli
