#include "shapejit/manifest.hpp"

#include <fmt/format.h>

#include <system_error>

#include "jit/files.hpp"
#include "shapejit/error.hpp"
#include "src/runtime/line.hpp"

namespace shapejit {
namespace {

std::vector<ManifestRow> parse_rows(std::string_view text, std::string_view line_label,
                                    const std::vector<std::string>& overrides) {
  std::vector<Token> tokens;
  tokens.reserve(overrides.size());
  for (const std::string& override_text : overrides)
    tokens.push_back(parse_override(override_text));

  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());

  std::vector<ManifestRow> rows;
  std::size_t number = 0;
  // Classic Mac files end their lines with a bare carriage return.
  const bool has_line_feeds = text.find('\n') != std::string_view::npos;
  for (const std::string_view line : split(text, has_line_feeds ? "\n" : "\r")) {
    ++number;
    try {
      parse_line(line, tokens, rows);
    } catch (const InvalidProblem& error) {
      throw InvalidProblem(error.field(), error.message(), fmt::format("{}{}", line_label, number));
    }
  }
  return rows;
}

}  // namespace

std::vector<ManifestRow> parse_manifest(std::string_view text,
                                        const std::vector<std::string>& overrides) {
  return parse_rows(text, "line ", overrides);
}

std::vector<ManifestRow> read_manifest(const std::filesystem::path& file,
                                       const std::vector<std::string>& overrides) {
  std::string text;
  try {
    text = read_file(file);
  } catch (const std::system_error& error) {
    throw InvalidArgument("", error.what());
  }
  return parse_rows(text, file.string() + ":", overrides);
}

}  // namespace shapejit
