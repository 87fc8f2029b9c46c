#include "jit/cache/entry.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "jit/cache/hash.hpp"

namespace shapejit::cache {
namespace {

constexpr std::size_t kFormatVersion = 2;
constexpr std::array<std::string_view, 5> kKindNames = {"planned", "tuned", "generic", "tuning",
                                                        "link"};

/// The first that has the kind, so that earlier releases read all they can.
std::size_t version_of(Kind kind) {
  return kind == Kind::link ? 2 : 1;
}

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

bool take_number(std::string_view& rest, std::string_view name, std::size_t& number) {
  std::string text;
  return take_line(rest, name, text) &&
         std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc();
}

bool take_kind(std::string_view& rest, Kind& kind) {
  std::string name;
  if (!take_line(rest, "kind", name)) return false;
  const auto* const found = std::ranges::find(kKindNames, name);
  kind = static_cast<Kind>(found - kKindNames.begin());
  return found != kKindNames.end();
}

bool take_object(std::string_view& rest, std::string& object) {
  std::size_t length = 0;
  if (!take_number(rest, "object", length) || length > rest.size()) return false;
  object = rest.substr(0, length);
  rest.remove_prefix(length);
  return true;
}

/// The two lines that every version of the format starts with. Returns 0 for a damaged entry.
std::size_t take_version(std::string_view& rest) {
  std::size_t version = 0;
  std::string checksum;
  const bool intact = take_number(rest, "shapejit-entry", version) &&
                      take_line(rest, "checksum", checksum) && checksum == digest(rest);
  return intact ? version : 0;
}

}  // namespace

std::string_view name_of(Kind kind) {
  return kKindNames[static_cast<std::size_t>(kind)];
}

std::string Key::file_name() const {
  const std::string hash = digest(
      fmt::format("{}\n{}\n{}\n{}\n{}", name_of(kind), problem, target, generator, tuned_plan));
  return fmt::format("{}/{}.{}", hash.substr(0, 2), hash,
                     kind == Kind::tuning ? "tuning" : "kernel");
}

std::string encode(const Entry& entry) {
  const Key& key = entry.key;
  std::string body = fmt::format(
      "kind {}\nproblem {}\ntarget {}\ngenerator {}\nplan {}\ncompiler {}\n", name_of(key.kind),
      key.problem, key.target, key.generator, entry.plan, entry.compiler);
  for (const std::string& object : entry.objects) {
    body += fmt::format("object {}\n", object.size());
    body += object;
  }
  return fmt::format("shapejit-entry {}\nchecksum {}\n", version_of(key.kind), digest(body)) + body;
}

std::optional<Entry> decode(std::string_view bytes) {
  Entry entry{};
  Key& key = entry.key;
  const std::size_t version = take_version(bytes);
  const bool intact =
      take_kind(bytes, key.kind) && version == version_of(key.kind) &&
      take_line(bytes, "problem", key.problem) && take_line(bytes, "target", key.target) &&
      take_line(bytes, "generator", key.generator) && take_line(bytes, "plan", entry.plan) &&
      take_line(bytes, "compiler", entry.compiler);
  if (!intact) return std::nullopt;
  if (key.kind == Kind::tuned) key.tuned_plan = entry.plan;
  while (!bytes.empty()) {
    if (!take_object(bytes, entry.objects.emplace_back())) return std::nullopt;
  }
  return entry;
}

bool is_of_later_format(std::string_view bytes) {
  return take_version(bytes) > kFormatVersion;
}

}  // namespace shapejit::cache
