// Values in braces, as in m={1,2,4} or x={1..8}x3x224x224, which stand for one row each.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "src/core/values.hpp"

namespace shapejit {

/// The words of a line. Blanks within a list or a quoted value do not end one.
std::vector<std::string_view> words_of(std::string_view line);

/// Calls `visit` with the tokens of each combination, the last list changing fastest. A `name` is
/// text, and has no lists. Before any call, throws InvalidProblem for a malformed list, or if there
/// are lists and they make more than `room` combinations.
void for_each_combination(const std::vector<Token>& tokens, std::int64_t room,
                          const std::function<void(const std::vector<Token>&)>& visit);

/// Lists cannot take a manifest past this.
constexpr std::int64_t kMostListedRows = 100'000;

}  // namespace shapejit
