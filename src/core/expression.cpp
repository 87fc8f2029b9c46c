#include "src/core/expression.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "src/core/checks.hpp"
#include "templates/layouts.hpp"

namespace shapejit {
namespace {

using Node = Expression::Node;
using Kind = Node::Kind;

/// With these, a problem's line stays within its limit.
constexpr std::size_t kLongestText = 2048;
constexpr std::size_t kLongestName = 32;
constexpr int kDeepestNesting = 100;

/// How tightly a term holds together.
enum Precedence : std::uint8_t { kComparison, kSum, kProduct, kSign, kAtom };

struct Term {
  std::string text_at(int least) const {
    return precedence < least ? "(" + node.text + ")" : node.text;
  }
  /// Arguments that commute are sorted by this, which puts the sum first and numbers last.
  auto rank() const { return std::tuple(!has_acc, -calls, node.kind, std::string_view(node.text)); }

  Node node;
  Precedence precedence = kAtom;
  std::vector<Term> arguments{};
  bool has_acc = node.kind == Kind::acc;
  int calls = 0;
};

Term number_term(double number) {
  return {{Kind::number, to_text(number), number}, std::signbit(number) ? kSign : kAtom};
}

bool is_digit(char letter) {
  return letter >= '0' && letter <= '9';
}

bool is_in_name(char letter) {
  return is_digit(letter) || letter == '_' || (letter >= 'a' && letter <= 'z');
}

class Parser {
 public:
  explicit Parser(std::string_view text) : given_(text), text_(lower_case(text)) {}

  Term whole() {
    Term term = comparison();
    if (skip_blanks())
      fail_at_next(text_[at_] == ')' ? "an operator; this bracket closes nothing" : "an operator");
    return term;
  }

 private:
  [[noreturn]] static void fail(std::size_t position, std::string_view cause) {
    throw InvalidProblem("epilogue", fmt::format("at character {}: {}", position + 1, cause));
  }

  [[noreturn]] void fail_at_next(std::string_view expected) const {
    const std::string_view rest = std::string_view(text_).substr(at_);
    if (rest.starts_with("if ")) fail(at_, "write a choice as where(condition, x, y)");
    fail(at_, fmt::format("got {}, expected {}",
                          rest.empty() ? "the end" : in_quotes(given_.substr(at_)), expected));
  }

  /// False at the end.
  bool skip_blanks() {
    at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size());
    return at_ < text_.size();
  }

  /// The first of the symbols that comes next, or nothing.
  std::string_view take(std::initializer_list<std::string_view> symbols) {
    skip_blanks();
    const std::string_view rest = std::string_view(text_).substr(at_);
    if (rest.starts_with("**")) fail(at_, "there is no **; multiply, or use sqrt, exp and log");
    const auto* found =
        std::ranges::find_if(symbols, [&](auto symbol) { return rest.starts_with(symbol); });
    if (found == symbols.end()) return {};
    at_ += found->size();
    return *found;
  }

  Term call(std::string_view name, Precedence precedence, std::vector<Term> arguments) {
    if (++calls_ > layout::kMostFormulaCalls)
      fail(at_ - 1, fmt::format("it has more than {} operations", layout::kMostFormulaCalls));
    constexpr std::string_view kCommutative[] = {"+", "*", "==", "!=", "min", "max"};
    if (std::ranges::count(kCommutative, name) > 0) std::ranges::sort(arguments, {}, &Term::rank);
    Term term{{.kind = Kind::call,
               .text = std::string(name),
               .function = expression::find_function(name, static_cast<int>(arguments.size()))},
              precedence};
    if (precedence == kAtom) {
      for (const Term& argument : arguments)
        term.node.text += (&argument == &arguments.front() ? "(" : ",") + argument.node.text;
      term.node.text += ")";
    } else if (precedence == kSign) {
      term.node.text += arguments[0].text_at(kSign);
    } else {
      term.node.text = arguments[0].text_at(std::max(precedence, kSum)) + term.node.text +
                       arguments[1].text_at(precedence + 1);
    }
    term.has_acc = std::ranges::any_of(arguments, &Term::has_acc);
    term.calls = 1;
    for (const Term& argument : arguments) term.calls += argument.calls;
    term.arguments = std::move(arguments);
    return term;
  }

  Term infix(std::string_view symbol, Precedence precedence, Term left, Term right) {
    std::vector<Term> sides;
    sides.push_back(std::move(left));
    sides.push_back(std::move(right));
    if (!symbol.starts_with('>')) return call(symbol, precedence, std::move(sides));
    std::swap(sides[0], sides[1]);
    return call(symbol == ">" ? "<" : "<=", precedence, std::move(sides));
  }

  Term comparison() {
    const auto take_comparison = [&] { return take({"<=", ">=", "==", "!=", "<", ">"}); };
    Term left = sum();
    const std::string_view symbol = take_comparison();
    if (symbol.empty()) return left;
    Term term = infix(symbol, kComparison, std::move(left), sum());
    if (const std::string_view next = take_comparison(); !next.empty())
      fail(at_ - next.size(), "comparisons do not chain; write (a < b) * (b < c)");
    return term;
  }

  Term sum() {
    Term term = product();
    for (std::string_view symbol; !(symbol = take({"+", "-"})).empty();)
      term = infix(symbol, kSum, std::move(term), product());
    return term;
  }

  Term product() {
    Term term = signed_term();
    for (std::string_view symbol; !(symbol = take({"*", "/"})).empty();)
      term = infix(symbol, kProduct, std::move(term), signed_term());
    return term;
  }

  Term signed_term() {
    if (++depth_ > kDeepestNesting)
      fail(at_, fmt::format("it is nested more than {} deep", kDeepestNesting));
    const std::string_view sign = take({"+", "-"});
    Term term = sign.empty() ? atom() : signed_term();
    --depth_;
    if (sign != "-") return term;
    return term.node.kind == Kind::number ? number_term(-term.node.number)
                                          : call("-", kSign, {term});
  }

  Term atom() {
    if (!take({"("}).empty()) {
      Term term = comparison();
      if (take({")"}).empty()) fail_at_next("an operator or )");
      return term;
    }
    if (is_digit(text_[at_]) || text_[at_] == '.') return number();
    const std::size_t start = at_;
    while (is_in_name(text_[at_])) ++at_;
    const std::string name = text_.substr(start, at_ - start);
    if (name.empty()) fail_at_next("a number, a name or (");
    if (name.size() > kLongestName)
      fail(start, fmt::format("a name has at most {} characters", kLongestName));
    if (!take({"("}).empty()) return function_call(name, start);
    if (name == "inf") return number_term(HUGE_VAL);
    return {{name == "acc" ? Kind::acc : Kind::operand, name}};
  }

  Term number() {
    double value = 0;
    const char* const first = &text_[at_];
    const auto [end, error] = std::from_chars(first, first + (text_.size() - at_), value);
    if (error == std::errc::result_out_of_range) fail(at_, "the number does not fit 64 bits");
    if (error != std::errc()) fail_at_next("a number");
    at_ += end - first;
    return number_term(value);
  }

  Term function_call(const std::string& name, std::size_t start) {
    const auto all = expression::functions();
    const auto function = std::ranges::find(all, name, &expression::Function::name);
    if (function == all.end()) {
      std::vector<std::string_view> names(all.size());
      std::ranges::transform(all, names.begin(), &expression::Function::name);
      fail(start, fmt::format("there is no function {}{}", name, suggestion(name, names)));
    }
    std::vector<Term> arguments;
    do {
      arguments.push_back(comparison());
    } while (!take({","}).empty());
    if (take({")"}).empty()) fail_at_next("an operator, a comma or )");
    if (std::ssize(arguments) != function->arity) {
      fail(start, fmt::format("{} takes {} argument{}, got {}", name, function->arity,
                              function->arity == 1 ? "" : "s", arguments.size()));
    }
    return call(name, kAtom, std::move(arguments));
  }

  std::string_view given_;
  std::string text_;
  std::size_t at_ = 0;
  int depth_ = 0;
  int calls_ = 0;
};

/// Returns the index of the term's node.
int add_nodes(Term& term, std::vector<Node>& nodes) {
  const auto found = std::ranges::find(nodes, term.node.text, &Node::text);
  if (found != nodes.end()) return static_cast<int>(found - nodes.begin());
  for (Term& argument : term.arguments) term.node.arguments.push_back(add_nodes(argument, nodes));
  nodes.push_back(std::move(term.node));
  return static_cast<int>(nodes.size()) - 1;
}

}  // namespace

Expression Expression::parse(std::string_view text) {
  const auto check_length = [](std::string_view some) {
    require(some.size() <= kLongestText, "epilogue", "is longer than {} characters", kLongestText);
  };
  check_length(text);
  Term term = Parser(text).whole();
  check_length(term.node.text);
  Expression expression;
  add_nodes(term, expression.nodes);
  for (const Node& node : expression.nodes) {
    if (node.kind == Kind::operand) expression.operands.push_back(node.text);
  }
  std::ranges::sort(expression.operands);
  require(expression.operands.size() <= layout::kMostFormulaOperands, "epilogue",
          "has {} operands, and the most is {}", expression.operands.size(),
          layout::kMostFormulaOperands);
  return expression;
}

int Expression::index_of(const Node& operand) const {
  return static_cast<int>(std::ranges::find(operands, operand.text) - operands.begin());
}

expression::Program Expression::program(expression::Dialect dialect) const {
  expression::Builder builder(dialect);
  std::vector<expression::Value> values;
  for (const Node& node : nodes) {
    std::vector<expression::Value> arguments;
    for (const int argument : node.arguments) arguments.push_back(values[argument]);
    values.push_back(node.kind == Kind::call     ? (*node.function)(arguments)
                     : node.kind == Kind::number ? builder.constant(node.number)
                     : node.kind == Kind::acc    ? builder.input(0)
                                                 : builder.input(1 + index_of(node)));
  }
  return builder.finish(values.back());
}

}  // namespace shapejit
