#pragma once

#include "shapejit/runtime.hpp"

namespace shapejit {

/// RuntimeOptions with the environment and the defaults filled in. An empty path means none.
struct Settings {
  /// Throws InvalidArgument naming the option or variable that is wrong.
  explicit Settings(const RuntimeOptions& options);

  std::filesystem::path cache_dir;
  std::vector<std::filesystem::path> cache_path;
  bool trust_shared_cache;
  std::size_t memory_limit;
  std::uint64_t disk_limit;
  OnMiss on_miss;
  std::filesystem::path record;
  std::filesystem::path log;
  std::function<void(const Event&)> on_event;
  bool perf_map;
  int background_threads;
  std::shared_ptr<Executor> executor;
  int threads;
};

/// Bytes, or a number such as 1.5 and then K, M, G or T for a power of 1024. Throws
/// InvalidArgument.
std::uint64_t parse_size(const char* field, std::string_view text);

}  // namespace shapejit
