#include "src/runtime/settings.hpp"

#include <charconv>
#include <cmath>
#include <cstdlib>

#include "src/core/checks.hpp"
#include "src/runtime/openmp_executor.hpp"

namespace shapejit {
namespace fs = std::filesystem;
namespace {

std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

void read_value(const Token& token, OnMiss& value) {
  static constexpr std::string_view kNames[] = {"compile", "fail"};
  value = static_cast<OnMiss>(read_name(token, kNames));
}

void read_value(const Token& token, std::uint64_t& bytes) {
  bytes = parse_size(token.name.c_str(), token.value);
}

void read_value(const Token& token, int& count) {
  int64_t wide = 0;
  shapejit::read_value(token, wide);
  check_range(token.name, {wide}, 1);
  count = static_cast<int>(wide);
}

void read_value(const Token& token, fs::path& path) {
  path = token.value;
}

void read_value(const Token& token, std::vector<fs::path>& paths) {
  for (const std::string_view path : split(token.value, ":")) paths.emplace_back(path);
}

/// The option if it is set, or else the variable if that is, or else `value`.
template <class Value>
Value setting(const std::optional<Value>& option, const char* name, Value value = {}) {
  if (option) return *option;
  const Token token{name, variable(name)};
  try {
    if (!token.value.empty()) read_value(token, value);
  } catch (const InvalidProblem& error) {
    throw InvalidArgument(error.field(), error.message());
  }
  return value;
}

fs::path default_cache_dir() {
  if (const auto xdg = variable("XDG_CACHE_HOME"); xdg.starts_with('/')) return xdg + "/shapejit";
  if (const auto home = variable("HOME"); !home.empty()) return home + "/.cache/shapejit";
  return {};
}

/// Absolute, so that it stays where it is when the program changes directory.
fs::path anchored(const fs::path& path) {
  std::error_code ignored;
  return fs::absolute(path, ignored);
}

/// People also set the variable as if it were a switch.
fs::path log_named(const fs::path& name) {
  const std::string word = lower_case(name.native());
  if (word == "0" || word == "false") return {};
  return word == "1" || word == "true" || word == "stderr" ? "stderr" : name;
}

}  // namespace

Settings::Settings(const RuntimeOptions& options)
    : cache_dir(anchored(setting(options.cache_dir, "SHAPEJIT_CACHE_DIR", default_cache_dir()))),
      cache_path(setting(options.cache_path, "SHAPEJIT_CACHE_PATH")),
      trust_shared_cache(setting(options.trust_shared_cache, "SHAPEJIT_TRUST_SHARED_CACHE")),
      memory_limit(setting(options.memory_limit, "SHAPEJIT_MEMORY_LIMIT", std::size_t{256} << 20)),
      disk_limit(setting(options.disk_limit, "SHAPEJIT_DISK_LIMIT", std::uint64_t{2} << 30)),
      on_miss(setting(options.on_miss, "SHAPEJIT_ON_MISS", OnMiss::compile)),
      record(anchored(setting(options.record, "SHAPEJIT_RECORD"))),
      log(log_named(setting(options.log, "SHAPEJIT_LOG"))),
      on_event(options.on_event),
      perf_map(setting(options.perf_map, "SHAPEJIT_PERF_MAP")),
      background_threads(setting(options.background_threads, "SHAPEJIT_BACKGROUND_THREADS", 1)),
      executor(options.executor ? options.executor : make_openmp_executor(options.threads)),
      threads(executor->threads()) {
  for (fs::path& folder : cache_path) folder = anchored(folder);
  require<InvalidArgument>(threads >= 1, "threads", "must be at least 1, got {}", threads);
  require<InvalidArgument>(background_threads >= 1, "background_threads",
                           "must be at least 1, got {}", background_threads);
}

std::uint64_t parse_size(const char* field, std::string_view text) {
  double number = -1;
  const char* const end = text.data() + text.size();
  std::string unit = lower_case({std::from_chars(text.data(), end, number).ptr, end});
  std::erase(unit, ' ');
  const std::size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit.front()) + 1;
  if (power > 0) unit.erase(0, unit.substr(1) == "ib" ? 2 : 1);
  const double bytes = std::ldexp(number, 10 * static_cast<int>(power));
  require<InvalidArgument>((unit.empty() || unit == "b") && bytes >= 0 && bytes < 0x1p63, field,
                           "expected bytes, or a size such as 512M or 2G, got {}", in_quotes(text));
  return static_cast<std::uint64_t>(bytes);
}

}  // namespace shapejit
