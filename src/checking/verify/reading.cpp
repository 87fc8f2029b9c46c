#include "src/checking/verify/reading.hpp"

#include <algorithm>
#include <charconv>

namespace shapejit::verify {

Reading::Reading(std::string_view text, std::vector<std::string> names, DType dtype)
    : rest_(text),
      names_(std::move(names)),
      is_f64_(dtype == DType::f64),
      precision_(Precision::of(dtype)) {
  read(0);
}

bool Reading::take(std::string_view symbol) {
  if (symbol.empty() || !rest_.starts_with(symbol)) return false;
  rest_.remove_prefix(symbol.size());
  return true;
}

void Reading::read(std::size_t level) {
  static constexpr std::string_view kLevels[][6] = {
      {"<=", ">=", "==", "!=", "<", ">"}, {"+", "-"}, {"*", "/"}};
  if (level == std::size(kLevels)) {
    read_term();
    return;
  }
  read(level + 1);
  for (;;) {
    const auto* symbol = std::ranges::find_if(kLevels[level], [&](auto one) { return take(one); });
    if (symbol == std::end(kLevels[level])) return;
    read(level + 1);
    steps_.push_back({&meaning_of_function(*symbol, 2)});
  }
}

void Reading::read_term() {
  if (take("+")) {
    read_term();
  } else if (take("-")) {
    read_term();
    steps_.push_back({&meaning_of_function("-", 1)});
  } else if (take("(")) {
    read(0);
    take(")");
  } else if (rest_.find_first_of(".0123456789") == 0) {
    double number = 0;
    rest_ = {std::from_chars(rest_.begin(), rest_.end(), number).ptr, rest_.end()};
    steps_.push_back({.number = is_f64_ ? number : static_cast<float>(number)});
  } else {
    const std::string_view name = rest_.substr(0, rest_.find_first_of("+-*/<>=!(),"));
    take(name);
    int arity = 0;
    for (bool more = take("("); more; more = take(","), ++arity) read(0);
    if (name == "inf") {
      steps_.push_back({.number = Interval::kInfinity});
    } else if (arity == 0) {
      steps_.push_back(
          {.name = static_cast<int>(std::ranges::find(names_, name) - names_.begin())});
    } else {
      take(")");
      steps_.push_back({&meaning_of_function(name, arity)});
    }
  }
}

Interval Reading::operator()(std::span<const Interval> values) const {
  std::vector<Interval> stack;
  stack.reserve(steps_.size());
  for (const Step& step : steps_) {
    if (step.function == nullptr) {
      stack.push_back(step.name < 0 ? Interval::around(step.number, 0) : values[step.name]);
      continue;
    }
    const Interval result =
        (*step.function)(std::span(stack).last(step.function->arity), precision_);
    stack.resize(stack.size() - step.function->arity);
    stack.push_back(result);
  }
  return stack.back();
}

}  // namespace shapejit::verify
