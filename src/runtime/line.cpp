#include "src/runtime/line.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "src/core/checks.hpp"
#include "src/core/operation.hpp"
#include "src/runtime/problem_access.hpp"

namespace shapejit {
namespace {

constexpr std::size_t kLongestLine = 4096;

Token parse_token(std::string_view text) {
  const std::size_t equals = text.find('=');
  require(equals != std::string_view::npos && equals > 0, "",
          "expected field=value with no spaces, got {}", quoted(text));
  return {lower_case(text.substr(0, equals)), std::string(text.substr(equals + 1))};
}

template <class Op>
bool read_field(const Token& token, Op& op) {
  const auto& fields = Operation<Op>::fields();
  const auto field = std::ranges::find(fields, token.name, &Field<Op>::name);
  if (field == fields.end()) return false;
  field->read(token, op);
  return true;
}

template <class Op>
bool apply_override(const Token& token, Op& op) {
  if constexpr (requires { op.x.n; }) {
    if (token.name == "batch") {
      read_value(token, op.x.n);
      return true;
    }
  }
  return read_field(token, op);
}

template <class Op>
[[noreturn]] void reject_field(const Token& token) {
  std::vector<std::string_view> names;
  for (const auto& field : Operation<Op>::fields()) names.push_back(field.name);
  throw InvalidProblem(token.name, fmt::format("{} has no such field; it has {}",
                                               Operation<Op>::name(), fmt::join(names, " ")));
}

template <class Op>
ManifestRow read_row(std::span<const std::string_view> words, std::span<const Token> overrides) {
  Op op;
  std::string name;
  int64_t count = 1;
  std::set<std::string, std::less<>> given;
  for (const std::string_view word : words) {
    const Token token = parse_token(word);
    require(given.insert(token.name).second, token.name, "is given twice");
    if (token.name == "name") {
      name = token.value;
    } else if (token.name == "count") {
      read_value(token, count);
      check_range("count", {count}, 1);
    } else if (!read_field(token, op)) {
      reject_field<Op>(token);
    }
  }
  for (const Token& token : overrides) {
    if (apply_override(token, op)) given.insert(token.name);
  }
  for (const auto& field : Operation<Op>::fields()) {
    require(!field.required || given.contains(field.name), field.name, "is missing; {} needs it",
            Operation<Op>::name());
  }
  return {Problem(op), name, count};
}

}  // namespace

std::optional<ManifestRow> parse_line(std::string_view line, std::span<const Token> overrides) {
  line = line.substr(0, line.find('#'));
  require(line.size() <= kLongestLine, "", "the line is longer than {} bytes", kLongestLine);
  auto words = split(line, " \t\r\n");
  std::erase(words, std::string_view());
  if (words.empty()) return std::nullopt;

  const std::string operation = lower_case(words.front());
  std::optional<ManifestRow> row;
  std::vector<std::string_view> known;
  ProblemAccess::for_each_operation([&]<class Op>(const Op&) {
    known.push_back(Operation<Op>::name());
    if (operation == known.back()) row = read_row<Op>(std::span(words).subspan(1), overrides);
  });
  require(row.has_value(), "operation", "expected one of {}, got {}", fmt::join(known, " "),
          quoted(words.front()));
  return row;
}

Token parse_override(std::string_view text) {
  try {
    Token token = parse_token(text);
    bool accepted = false;
    std::optional<InvalidProblem> objection;
    // Operations may spell one field differently, as they do their strides.
    ProblemAccess::for_each_operation([&](auto op) {
      try {
        accepted = apply_override(token, op) || accepted;
      } catch (const InvalidProblem& error) {
        objection = error;
      }
    });
    require(accepted, token.name, "{}",
            objection ? objection->message() : "no operation has this field");
    return token;
  } catch (const InvalidProblem& error) {
    throw InvalidArgument(error.field(), error.message());
  }
}

std::string print_line(const Problem& problem) {
  return ProblemAccess::visit(problem, []<class Op>(const Op& op) {
    std::string line(Operation<Op>::name());
    const Op defaults;
    for (const auto& field : Operation<Op>::fields()) {
      const std::string value = field.write(op);
      if (field.required || value != field.write(defaults)) {
        line += fmt::format(" {}={}", field.name, value);
      }
    }
    return line;
  });
}

}  // namespace shapejit
