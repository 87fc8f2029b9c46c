#pragma once

#include "shapejit/runtime.hpp"

namespace shapejit {

/// RuntimeOptions with the environment and the defaults filled in.
struct Settings {
  /// Throws InvalidArgument naming the option or variable that is wrong.
  explicit Settings(const RuntimeOptions& options);

  std::filesystem::path cache_dir;
  bool trust_shared_cache;
  std::size_t memory_limit;
  OnMiss on_miss;
  std::shared_ptr<Executor> executor;
  int threads;
};

}  // namespace shapejit
