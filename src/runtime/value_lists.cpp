#include "src/runtime/value_lists.hpp"

#include <algorithm>

#include "src/core/checks.hpp"

namespace shapejit {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";

/// A stretch of one token's value, and what it may be.
struct Piece {
  std::size_t token;
  std::vector<std::string> choices;
};

void require_room(int64_t rows, int64_t room, const Token& token) {
  require(rows <= room, token.name,
          "its list takes the manifest past {} rows; list fewer values, or use several manifests",
          kMostListedRows);
}

void append_range(const Token& token, std::string_view range, std::vector<std::string>& values) {
  const std::vector<std::string_view> parts = split(range, ".");
  const bool has_step = parts.size() == 5 && parts[3].empty();
  require((parts.size() == 3 || has_step) && parts[1].empty(), token.name,
          "expected a range such as 16..512 or 16..512..16, got {}", in_quotes(range));
  const auto number = [&](std::size_t index) {
    int64_t value = 0;
    read_value({token.name, std::string(parts[index])}, value);
    check_range(token.name, {value}, -kMaxElements, kMaxElements);
    return value;
  };
  const int64_t first = number(0);
  const int64_t last = number(2);
  const int64_t step = has_step ? number(4) : 1;
  require(first <= last && step > 0, token.name, "the range {} must count upwards",
          in_quotes(range));
  require_room(std::ssize(values) + (last - first) / step + 1, kMostListedRows, token);
  for (int64_t value = first; value <= last; value += step) values.push_back(to_text(value));
}

/// A comma between a function's arguments parts no values.
std::vector<std::string_view> items_of(std::string_view list) {
  std::vector<std::string_view> items;
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t at = 0; at < list.size(); ++at) {
    depth += list[at] == '(' ? 1 : list[at] == ')' ? -1 : 0;
    if (list[at] != ',' || depth != 0) continue;
    items.push_back(list.substr(start, at - start));
    start = at + 1;
  }
  items.push_back(list.substr(start));
  return items;
}

std::vector<std::string> values_in(const Token& token, std::string list) {
  std::erase_if(list, [](char c) { return kBlanks.find(c) != std::string_view::npos; });
  std::vector<std::string> values;
  for (const std::string_view item : items_of(list)) {
    require(!item.empty(), token.name, "a list has an empty value in {}", in_quotes(token.value));
    if (item.find("..") == std::string_view::npos) {
      values.emplace_back(item);
    } else {
      append_range(token, item, values);
    }
  }
  return values;
}

void append_pieces(const Token& token, std::size_t index, std::vector<Piece>& pieces) {
  std::string_view rest = token.value;
  for (std::size_t open = 0;
       token.name != "name" && (open = rest.find('{')) != std::string_view::npos;) {
    const std::size_t close = rest.find_first_of("{}", open + 1);
    require(close != std::string_view::npos && rest[close] == '}', token.name,
            "a list lacks its closing brace in {}", in_quotes(token.value));
    pieces.push_back({index, {std::string(rest.substr(0, open))}});
    pieces.push_back(
        {index, values_in(token, std::string(rest.substr(open + 1, close - open - 1)))});
    rest.remove_prefix(close + 1);
  }
  pieces.push_back({index, {std::string(rest)}});
}

}  // namespace

std::vector<std::string_view> words_of(std::string_view line) {
  std::vector<std::string_view> words;
  while (true) {
    line.remove_prefix(std::min(line.find_first_not_of(kBlanks), line.size()));
    if (line.empty()) return words;
    const bool is_name = lower_case(line.substr(0, 5)) == "name=";
    std::size_t end = 0;
    for (; end < line.size() && kBlanks.find(line[end]) == std::string_view::npos; ++end) {
      if (is_name) continue;
      if (end > 0 && line[end - 1] == '=' && (line[end] == '"' || line[end] == '\''))
        end = std::min(line.find(line[end], end + 1), line.size() - 1);
      if (line[end] != '{') continue;
      const std::size_t close = line.find_first_of("}=", end);
      if (close != std::string_view::npos && line[close] == '}') end = close;
    }
    words.push_back(line.substr(0, end));
    line.remove_prefix(end);
  }
}

void for_each_combination(const std::vector<Token>& tokens, int64_t room,
                          const std::function<void(const std::vector<Token>&)>& visit) {
  std::vector<Piece> pieces;
  int64_t count = 1;
  for (std::size_t index = 0, counted = 0; index < tokens.size(); ++index) {
    append_pieces(tokens[index], index, pieces);
    for (; counted < pieces.size(); ++counted) {
      count *= std::ssize(pieces[counted].choices);
      if (count > 1) require_room(count, room, tokens[index]);
    }
  }
  std::vector<Token> chosen = tokens;
  for (int64_t combination = 0; combination < count; ++combination) {
    for (Token& token : chosen) token.value.clear();
    int64_t period = count;
    for (const Piece& piece : pieces) {
      period /= std::ssize(piece.choices);
      chosen[piece.token].value += piece.choices[combination / period % std::ssize(piece.choices)];
    }
    visit(chosen);
  }
}

}  // namespace shapejit
