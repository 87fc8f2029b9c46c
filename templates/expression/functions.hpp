// The operators and functions of expressions, each defined once for every engine.
#pragma once

#include <span>
#include <string_view>
#include <variant>

#include "templates/expression/program.hpp"

namespace shapejit::expression {

struct Function {
  using Unary = Value (*)(Value);
  using Binary = Value (*)(Value, Value);
  using Ternary = Value (*)(Value, Value, Value);

  constexpr Function(std::string_view text, Unary unary) : name(text), arity(1), body(unary) {}
  constexpr Function(std::string_view text, Binary binary) : name(text), arity(2), body(binary) {}
  constexpr Function(std::string_view text, Ternary ternary)
      : name(text), arity(3), body(ternary) {}

  bool is_operator() const { return name.front() < 'a' || name.front() > 'z'; }
  Value operator()(std::span<const Value> arguments) const;

  std::string_view name;  ///< Or the operator's symbol.
  int arity;
  std::variant<Unary, Binary, Ternary> body;
};

std::span<const Function> functions();

/// Null if there is none.
const Function* find_function(std::string_view name, int arity);

/// The function, with its arguments as the inputs. It is made once.
const Program& program_of(const Function& function, Dialect dialect);

}  // namespace shapejit::expression
