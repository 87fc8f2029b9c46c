#pragma once

#include <filesystem>
#include <optional>
#include <utility>

#include "jit/cache/entry.hpp"

namespace shapejit::cache {

/// A folder with one file per entry. It takes no lock and maps no file, as both fail on network
/// folders; any number of threads and processes may share it.
class DiskCache {
 public:
  /// With an empty folder nothing is ever found. Unless `trust_shared`, what any user may write is
  /// not used: its content would run as code.
  DiskCache(std::filesystem::path folder, bool trust_shared)
      : folder_(std::move(folder)), trust_shared_(trust_shared) {}

  /// Any fault is a miss. Changes nothing.
  std::optional<Entry> find(const Key& key) const;

  /// Makes the entry the last to be evicted, if its file can be changed.
  void mark_used(const Key& key) const;

  /// Throws CacheError, having left no partial file.
  void store(const Entry& entry) const;

  std::filesystem::path path_of(const Key& key) const { return folder_ / key.file_name(); }

 private:
  bool trusted(const std::filesystem::path& path) const;

  std::filesystem::path folder_;
  bool trust_shared_;
};

}  // namespace shapejit::cache
