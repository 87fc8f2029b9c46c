#include "src/runtime/settings.hpp"

#include <cstdlib>

#include "src/core/checks.hpp"
#include "src/runtime/openmp_executor.hpp"

namespace shapejit {

namespace {

std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

void read_value(const Token& token, OnMiss& value) {
  static constexpr std::string_view kNames[] = {"compile", "fail"};
  value = static_cast<OnMiss>(read_name(token, kNames));
}

template <class Value>
Value variable_or(const char* name, Value value) {
  const Token token{name, variable(name)};
  try {
    if (!token.value.empty()) read_value(token, value);
  } catch (const InvalidProblem& error) {
    throw InvalidArgument(error.field(), error.message());
  }
  return value;
}

std::filesystem::path default_cache_dir() {
  if (const auto own = variable("SHAPEJIT_CACHE_DIR"); !own.empty()) return own;
  if (const auto xdg = variable("XDG_CACHE_HOME"); xdg.starts_with('/')) return xdg + "/shapejit";
  if (const auto home = variable("HOME"); !home.empty()) return home + "/.cache/shapejit";
  return {};
}

/// Absolute, so that the cache stays where it is when the program changes directory.
std::filesystem::path anchored(const std::filesystem::path& folder) {
  std::error_code ignored;
  return std::filesystem::absolute(folder, ignored);
}

std::size_t default_memory_limit() {
  const auto bytes = variable_or<int64_t>("SHAPEJIT_MEMORY_LIMIT", int64_t{256} << 20);
  require<InvalidArgument>(bytes >= 0, "SHAPEJIT_MEMORY_LIMIT", "must not be negative");
  return bytes;
}

}  // namespace

Settings::Settings(const RuntimeOptions& options)
    : cache_dir(anchored(options.cache_dir ? *options.cache_dir : default_cache_dir())),
      trust_shared_cache(options.trust_shared_cache
                             ? *options.trust_shared_cache
                             : variable_or("SHAPEJIT_TRUST_SHARED_CACHE", false)),
      memory_limit(options.memory_limit ? *options.memory_limit : default_memory_limit()),
      on_miss(options.on_miss ? *options.on_miss
                              : variable_or("SHAPEJIT_ON_MISS", OnMiss::compile)),
      executor(options.executor ? options.executor : make_openmp_executor(options.threads)),
      threads(executor->threads()) {
  require<InvalidArgument>(threads >= 1, "threads", "must be at least 1, got {}", threads);
}

}  // namespace shapejit
