// The text form of a problem: an operation, then name=value fields.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "shapejit/manifest.hpp"
#include "src/core/values.hpp"

namespace shapejit {

/// Empty for a line of only blanks and a comment. Throws InvalidProblem.
std::optional<ManifestRow> parse_line(std::string_view line, std::span<const Token> overrides = {});

/// Throws InvalidArgument unless the text sets a field of some operation to a value it can have.
Token parse_override(std::string_view text);

std::string print_line(const Problem& problem);

}  // namespace shapejit
