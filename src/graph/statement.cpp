#include "src/graph/statement.hpp"

#include <algorithm>

#include "src/runtime/line.hpp"
#include "src/runtime/value_lists.hpp"

namespace shapejit::graph {

std::optional<Statement> Statement::parse(std::string_view line) {
  line = line.substr(0, line.find('#'));
  check_length(line);
  const std::string plain = with_plain_blanks(line);
  std::vector<std::string_view> words = words_of(plain);
  if (words.empty()) return std::nullopt;
  Statement statement{fmt::format("{}", fmt::join(words, " ")), {}, lower_case(words.front())};
  if (words.size() > 2 && words[1] == "=") {
    statement.name = std::exchange(statement.operation, lower_case(words[2]));
    check_name(statement.name);
    try {
      for (const std::string_view word : std::span(words).subspan(3))
        statement.fields.push_back(parse_token(word));
    } catch (const InvalidProblem& error) {
      throw InvalidProblem(error.field(), error.message(), "node " + statement.name);
    }
    return statement;
  }
  require(statement.operation == "output" || statement.operation == "vary", "",
          "expected NAME = OPERATION ..., with blanks around the =, or output or vary; got {}",
          in_quotes(plain));
  for (const std::string_view word : std::span(words).subspan(1))
    statement.words.push_back(lower_case(word));
  return statement;
}

void check_name(std::string_view name) {
  constexpr std::size_t kLongest = 32;
  const bool is_word =
      !name.empty() && name.size() <= kLongest && name.find_first_of("0123456789") != 0 &&
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string_view::npos;
  require(is_word && name != "acc" && name != "inf", "",
          "{} cannot be a node's name; use up to {} letters, digits and _, other than acc and inf",
          in_quotes(name), kLongest);
}

Id Elaboration::find(std::string_view field, std::string_view name) const {
  const auto found = ids.find(lower_case(name));
  require(found != ids.end(), field, "no earlier node is called {}", in_quotes(name));
  return found->second;
}

void Elaboration::add(const Statement& statement) {
  if (!statement.name.empty()) {
    try {
      require(!ids.contains(statement.name), "",
              "an earlier node has this name; letter case makes no difference");
      const Id id = add_nodes(statement, *this, network);
      // A view that changes nothing is the earlier node itself.
      if (id == network.size() - 1 && network[id].op == Op::concat)
        network.nodes[id].name = statement.name;
      ids.emplace(statement.name, id);
    } catch (const InvalidProblem& error) {
      throw InvalidProblem(error.field(), error.message(), "node " + statement.name);
    }
  } else if (statement.operation == "output") {
    require(!statement.words.empty(), "output", "expected the names of some nodes");
    std::vector<Id> found;
    for (const std::string& name : statement.words) found.push_back(find("output", name));
    network.outputs.insert(network.outputs.end(), found.begin(), found.end());
    output_names.insert(output_names.end(), statement.words.begin(), statement.words.end());
  } else {
    require(statement.words.size() == 1 && !varies, "vary",
            "expected once, with the typical value of ?");
    int64_t typical = 0;
    read_value({"vary", statement.words.front()}, typical);
    check_range("vary", {typical}, 1);
    extent = extent.value_or(typical);
    varies = true;
  }
}

Fields::Fields(const Statement& statement, const Elaboration& scope, std::string_view known)
    : statement_(statement), scope_(scope) {
  const std::vector<std::string_view> names = split(known, " ");
  for (const Token& token : statement.fields) {
    if (std::ranges::count(names, token.name) == 0) {
      throw InvalidProblem(
          token.name, fmt::format("{} has no such field; it has {}{}", statement.operation, known,
                                  suggestion(token.name, names)));
    }
    require(find(token.name) == &token, token.name, "is given twice");
  }
}

const Token* Fields::find(std::string_view field) const {
  const auto found = std::ranges::find(statement_.fields, field, &Token::name);
  return found != statement_.fields.end() ? &*found : nullptr;
}

const Token& Fields::required(std::string_view field) const {
  const Token* token = find(field);
  require(token != nullptr, field, "is missing; {} needs it", statement_.operation);
  return *token;
}

int64_t Fields::extent_of(const std::string& field, std::string_view text) const {
  const auto number = [&](std::string_view digits) {
    int64_t value = 0;
    read_value({field, std::string(digits)}, value);
    return value;
  };
  const std::size_t mark = text.find('?');
  if (mark == std::string_view::npos) return number(text);
  require(scope_.varies, field, "? needs an earlier statement such as: vary 128");
  const std::string_view before = text.substr(0, mark);
  const std::string_view after = text.substr(mark + 1);
  require((before.empty() || before.ends_with('*')) &&
              (after.empty() || after.starts_with('+') || after.starts_with('-')),
          field, "expected a number, ?, or a form such as 2*?+1; got {}", in_quotes(text));
  const int64_t factor = before.empty() ? 1 : number(before.substr(0, mark - 1));
  const int64_t offset = after.empty() ? 0 : number(after.substr(after.starts_with('+') ? 1 : 0));
  check_range(field, {factor}, 1);
  check_range(field, {offset}, -kMaxExtent);
  require(real(factor) * real(scope_.extent.value()) <= real(kMaxElements), field,
          "{} is too large", in_quotes(text));
  return factor * scope_.extent.value() + offset;
}

Extents Fields::extents(std::string_view field) const {
  const Token& token = required(field);
  Extents list;
  if (token.value.empty()) return list;
  for (const std::string_view part : split(token.value, "xX,")) {
    list.push_back(extent_of(token.name, part));
  }
  return list;
}

Id Fields::value(std::string_view field) const {
  return scope_.find(field, required(field).value);
}

std::vector<Id> Fields::values(std::string_view field) const {
  std::vector<Id> ids;
  for (const std::string_view name : split(required(field).value, ","))
    ids.push_back(scope_.find(field, name));
  return ids;
}

std::string Fields::line_of(std::string_view some) const {
  std::string line;
  for (const std::string_view field : split(some, " ")) {
    const Token* token = find(field);
    if (token == nullptr) continue;
    require(token->value.find_first_of(" \t{\"'") == std::string::npos, field,
            "expected one value, got {}", in_quotes(token->value));
    line += fmt::format(" {}={}", field, token->value);
  }
  return line;
}

}  // namespace shapejit::graph
