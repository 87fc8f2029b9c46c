#include "src/runtime/line.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "src/core/checks.hpp"
#include "src/core/operation.hpp"
#include "src/runtime/problem_access.hpp"
#include "src/runtime/value_lists.hpp"

namespace shapejit {
namespace {

/// Word processors and web pages put these where a space would be. The last is a byte-order mark.
constexpr std::string_view kOtherBlanks[] = {
    "\v",     "\f",     "\u0085", "\u00A0", "\u1680", "\u2000", "\u2001", "\u2002",
    "\u2003", "\u2004", "\u2005", "\u2006", "\u2007", "\u2008", "\u2009", "\u200A",
    "\u200B", "\u2028", "\u2029", "\u202F", "\u205F", "\u2060", "\u3000", "\uFEFF"};

bool is_plain_ascii(char letter) {
  return letter >= ' ' && letter <= '~';
}

/// A line's struct, and the fields that the struct does not hold.
template <class Op>
struct Draft {
  Op op{};
  std::string vary{}, epilogue{}, operands{};
};

template <class Op, class Visit>
void for_each_field(const Visit& visit) {
  const auto visit_if_named = [&](const auto& field) {
    if (!field.name.empty()) visit(field);
  };
  std::apply([&](const auto&... field) { (visit_if_named(field), ...); }, Operation<Op>::kFields);
}

template <class Op>
std::vector<std::string_view> field_names() {
  std::vector<std::string_view> names;
  for_each_field<Op>([&](const auto& field) { names.push_back(field.name); });
  if constexpr (MayVary<Op>) names.emplace_back("vary");
  if constexpr (HasEpilogue<Op>) names.insert(names.end(), {"epilogue", "operands"});
  return names;
}

template <class Op>
bool read_field(const Token& token, Draft<Op>& draft) {
  if (HasEpilogue<Op> && (token.name == "epilogue" || token.name == "operands")) {
    (token.name == "epilogue" ? draft.epilogue : draft.operands) = token.value;
    return true;
  }
  if (MayVary<Op> && token.name == "vary") {
    draft.vary = token.value;
    return true;
  }
  bool found = false;
  for_each_field<Op>([&](const auto& field) {
    if (field.name != token.name) return;
    read_value(token, draft.op.*field.member);
    found = true;
  });
  return found;
}

template <class Op>
constexpr bool is_batch_of_images(const Token& token) {
  return requires(Op op) { op.x; } && token.name == "batch";
}

template <class Op>
bool takes_override(const Token& token) {
  return is_batch_of_images<Op>(token) || std::ranges::count(field_names<Op>(), token.name) > 0;
}

template <class Op>
void apply_override(const Token& token, Draft<Op>& draft) {
  if constexpr (requires { draft.op.x.n; }) {
    if (is_batch_of_images<Op>(token)) read_value(token, draft.op.x.n);
  } else if constexpr (requires { draft.op.x.front(); }) {
    if (is_batch_of_images<Op>(token) && !draft.op.x.empty()) read_value(token, draft.op.x.front());
  }
  read_field(token, draft);
}

template <class Op>
[[noreturn]] void reject_field(std::string_view operation, const Token& token) {
  std::vector<std::string_view> names = field_names<Op>();
  const std::string fields = fmt::format("{}", fmt::join(names, " "));
  names.insert(names.end(), {"name", "count"});
  throw InvalidProblem(token.name, fmt::format("{} has no such field; it has {}{}", operation,
                                               fields, suggestion(token.name, names)));
}

/// A name may hold any byte, so a blank of another encoding would make the next field a part of it.
template <class Op>
void check_name(std::string_view name) {
  for (std::size_t i = 0; i < name.size(); ++i) {
    if (is_plain_ascii(name[i])) continue;
    const std::string rest = lower_case(name.substr(i + 1));
    const auto is_next = [&](std::string_view field) {
      return rest.starts_with(std::string(field) + '=');
    };
    require(!is_next("count") && std::ranges::none_of(field_names<Op>(), is_next), "name",
            "runs on into a field; put a plain space before {}", in_quotes(rest));
  }
}

template <class Op>
ManifestRow read_row(std::string_view operation, std::span<const Token> own,
                     std::span<const Token> overrides) {
  Draft<Op> draft;
  if constexpr (HasSeveralNames<Op>) draft.op = Operation<Op>::named(operation);
  std::string name;
  int64_t count = 1;
  std::set<std::string, std::less<>> given;
  for (const Token& token : own) {
    require(given.insert(token.name).second, token.name, "is given twice");
    if (token.name == "name") {
      check_name<Op>(token.value);
      name = token.value;
    } else if (token.name == "count") {
      read_value(token, count);
      check_range("count", {count}, 1);
    } else if (!read_field(token, draft)) {
      reject_field<Op>(operation, token);
    }
  }
  for (const Token& token : overrides) {
    apply_override(token, draft);
    given.insert(token.name);
  }
  for_each_field<Op>([&](const auto& field) {
    require(!field.required || given.contains(field.name), field.name, "is missing; {} needs it",
            operation);
  });
  require(operation_name(draft.op) == operation, "x", "has too many or too few extents for {}",
          operation);
  return {Problem(draft.op).with_epilogue(draft.epilogue, draft.operands).varying(draft.vary), name,
          count};
}

template <class Op>
void read_rows(std::string_view operation, std::span<const std::string_view> words,
               std::span<const Token> overrides, std::vector<ManifestRow>& rows) {
  std::vector<Token> tokens;
  std::ranges::transform(words, std::back_inserter(tokens), parse_token);
  std::ranges::copy_if(overrides, std::back_inserter(tokens), takes_override<Op>);
  for_each_combination(
      tokens, kMostListedRows - std::ssize(rows), [&](std::span<const Token> chosen) {
        rows.push_back(
            read_row<Op>(operation, chosen.first(words.size()), chosen.subspan(words.size())));
      });
}

/// Operations may spell one field differently, as they do their strides.
void check_override(const Token& token) {
  bool accepted = false;
  std::string objection;
  std::vector<std::string_view> names;
  ProblemAccess::for_each_operation([&]<class Op>(const Op&) {
    std::ranges::copy(field_names<Op>(), std::back_inserter(names));
    try {
      Draft<Op> draft;
      apply_override(token, draft);
      accepted = accepted || takes_override<Op>(token);
    } catch (const InvalidProblem& error) {
      objection = error.message();
    }
  });
  if (accepted) return;
  throw InvalidProblem(
      token.name, objection.empty() ? "no operation has this field" + suggestion(token.name, names)
                                    : objection);
}

}  // namespace

std::string with_plain_blanks(std::string_view line) {
  std::string plain;
  while (!line.empty()) {
    const auto starts_line = [&](std::string_view blank) { return line.starts_with(blank); };
    const auto* blank = is_plain_ascii(line[0]) ? std::end(kOtherBlanks)
                                                : std::ranges::find_if(kOtherBlanks, starts_line);
    const bool is_blank = blank != std::end(kOtherBlanks);
    plain += is_blank ? ' ' : line[0];
    line.remove_prefix(is_blank ? blank->size() : 1);
  }
  return plain;
}

Token parse_token(std::string_view text) {
  const std::size_t equals = text.find('=');
  require(equals != std::string_view::npos && equals > 0, "",
          "expected field=value with no spaces, got {}; an expression with spaces needs quotes",
          in_quotes(text));
  const std::string name = lower_case(text.substr(0, equals));
  std::string_view value = text.substr(equals + 1);
  if (name != "name" && (value.starts_with('"') || value.starts_with('\''))) {
    require(value.size() > 1 && value.back() == value.front(), name,
            "lacks its closing quote in {}", in_quotes(value));
    value = value.substr(1, value.size() - 2);
  }
  return {name, std::string(value)};
}

void check_length(std::string_view line) {
  constexpr std::size_t kLongestLine = 4096;
  require(line.size() <= kLongestLine, "", "the line is longer than {} bytes", kLongestLine);
}

void parse_line(std::string_view line, std::span<const Token> overrides,
                std::vector<ManifestRow>& rows) {
  line = line.substr(0, line.find('#'));
  check_length(line);
  const std::string plain = with_plain_blanks(line);
  const std::vector<std::string_view> words = words_of(plain);
  if (words.empty()) return;

  const std::string operation = lower_case(words.front());
  const std::size_t before = rows.size();
  std::vector<std::string_view> known;
  ProblemAccess::for_each_operation([&]<class Op>(const Op&) {
    for (const std::string_view name : operation_names<Op>()) {
      known.push_back(name);
      if (operation == name) read_rows<Op>(name, std::span(words).subspan(1), overrides, rows);
    }
  });
  if (rows.size() > before) return;
  throw InvalidProblem("operation",
                       fmt::format("expected one of {}, got {}{}", fmt::join(known, " "),
                                   in_quotes(words.front()), suggestion(operation, known)));
}

Token parse_override(std::string_view text) {
  try {
    Token token = parse_token(text);
    for_each_combination({token}, kMostListedRows,
                         [](const std::vector<Token>& chosen) { check_override(chosen.front()); });
    return token;
  } catch (const InvalidProblem& error) {
    throw InvalidArgument(error.field(), error.message());
  }
}

std::string print_line(const Problem& problem) {
  return ProblemAccess::visit(problem, [&]<class Op>(const Op& op) {
    std::string line(operation_name(op));
    const Op defaults;
    for_each_field<Op>([&](const auto& field) {
      const std::string value = field.text_of(op);
      if (field.required || value != field.text_of(defaults)) {
        line += fmt::format(" {}={}", field.name, value);
      }
    });
    if (!problem.varying_extent().empty())
      line += fmt::format(" vary={}", problem.varying_extent());
    if (const SharedFormula& formula = ProblemAccess::formula_of(problem)) {
      line += " epilogue=" + formula->text;
      if (!formula->declarations.empty()) line += " operands=" + formula->declarations;
    }
    return line;
  });
}

}  // namespace shapejit
