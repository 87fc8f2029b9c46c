// One file of the disk cache. docs/cache.md specifies the format.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shapejit::cache {

enum class Kind : std::uint8_t {
  planned,  ///< The code of the planner's first choice.
  tuned,    ///< The code of a plan that won a timing.
  generic,  ///< Code for every problem like this one.
  tuning,   ///< No code and no generator: the name of the winning plan, for every release.
  link,     ///< No code: the line of a problem with a run-time extent, whose code can stand in.
};

std::string_view name_of(Kind kind);

/// It holds no path and no compiler version, so a moved cache hits where there is no compiler.
struct Key {
  /// Relative to the cache's folder.
  std::string file_name() const;

  Kind kind;
  std::string problem;
  std::string target;
  std::string generator{};
  std::string tuned_plan{};  ///< Only for Kind::tuned.

  bool operator==(const Key&) const = default;
};

struct Entry {
  Key key;
  std::string plan;
  std::string compiler{};
  std::vector<std::string> objects{};

  bool operator==(const Entry&) const = default;
};

std::string encode(const Entry& entry);

/// Empty if the bytes are damaged, or of a later format.
std::optional<Entry> decode(std::string_view bytes);

/// Whether the bytes are an intact entry that only a later release can read.
bool is_of_later_format(std::string_view bytes);

}  // namespace shapejit::cache
