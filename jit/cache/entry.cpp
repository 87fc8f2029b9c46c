#include "jit/cache/entry.hpp"

#include <fmt/core.h>

#include <charconv>

#include "jit/cache/hash.hpp"

namespace shapejit::cache {
namespace {

constexpr std::string_view kFormatVersion = "1";

/// Takes the line "name value" off the front, if that is what comes next.
bool take_line(std::string_view& rest, std::string_view name, std::string& value) {
  const std::size_t end = rest.find('\n');
  if (end == std::string_view::npos || !rest.starts_with(name) || rest[name.size()] != ' ') {
    return false;
  }
  value = rest.substr(name.size() + 1, end - name.size() - 1);
  rest.remove_prefix(end + 1);
  return true;
}

bool take_object(std::string_view& rest, std::string& object) {
  std::string length_text;
  if (!take_line(rest, "object", length_text)) return false;
  std::size_t length = std::string_view::npos;
  std::from_chars(length_text.data(), length_text.data() + length_text.size(), length);
  if (length > rest.size()) return false;
  object = rest.substr(0, length);
  rest.remove_prefix(length);
  return true;
}

}  // namespace

std::string encode(const Entry& entry) {
  std::string body = fmt::format(
      "problem {}\ntarget {}\ngenerator {}\nplan {}\ntuned {:d}\ncompiler {}\n", entry.key.problem,
      entry.key.target, entry.key.generator, entry.plan, entry.tuned, entry.compiler);
  for (const std::string& object : entry.objects) {
    body += fmt::format("object {}\n", object.size());
    body += object;
  }
  return fmt::format("shapejit-entry {}\nchecksum {}\n", kFormatVersion, digest(body)) + body;
}

std::optional<Entry> decode(std::string_view bytes) {
  std::string version;
  std::string checksum;
  std::string tuned;
  Entry entry;
  const bool intact = take_line(bytes, "shapejit-entry", version) && version == kFormatVersion &&
                      take_line(bytes, "checksum", checksum) && checksum == digest(bytes) &&
                      take_line(bytes, "problem", entry.key.problem) &&
                      take_line(bytes, "target", entry.key.target) &&
                      take_line(bytes, "generator", entry.key.generator) &&
                      take_line(bytes, "plan", entry.plan) && take_line(bytes, "tuned", tuned) &&
                      take_line(bytes, "compiler", entry.compiler);
  if (!intact) return std::nullopt;
  entry.tuned = tuned == "1";
  while (!bytes.empty()) {
    if (!take_object(bytes, entry.objects.emplace_back())) return std::nullopt;
  }
  return entry;
}

}  // namespace shapejit::cache
