// The text form of a problem: an operation, then name=value fields.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "shapejit/manifest.hpp"
#include "src/core/values.hpp"

namespace shapejit {

/// Throws InvalidProblem if a line, without its comment, is longer than the limit.
void check_length(std::string_view line);

/// Word processors leave other kinds of space.
std::string with_plain_blanks(std::string_view line);

/// Reads field=value, where the value may be quoted. Throws InvalidProblem.
Token parse_token(std::string_view text);

/// Appends a row for each combination of the line's lists, and none for a line of only blanks and a
/// comment. Throws InvalidProblem.
void parse_line(std::string_view line, std::span<const Token> overrides,
                std::vector<ManifestRow>& rows);

/// Throws InvalidArgument unless the text sets a field of some operation to a value it can have.
Token parse_override(std::string_view text);

std::string print_line(const Problem& problem);

}  // namespace shapejit
