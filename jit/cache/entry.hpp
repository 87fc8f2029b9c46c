// One file of the disk cache. docs/cache.md specifies the format.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shapejit::cache {

/// It holds no path and no compiler version, so a moved cache hits where there is no compiler.
struct Key {
  std::string problem;
  std::string target;
  std::string generator;

  bool operator==(const Key&) const = default;
};

struct Entry {
  Key key;
  std::string plan;
  std::string compiler;
  std::vector<std::string> objects;
  bool tuned = false;  ///< The plan won a timing, and need not be the planner's first.

  bool operator==(const Entry&) const = default;
};

std::string encode(const Entry& entry);

/// Empty if the bytes are damaged, or of a format version that this release does not know.
std::optional<Entry> decode(std::string_view bytes);

}  // namespace shapejit::cache
