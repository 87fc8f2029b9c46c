// The text of an epilogue expression, and the graph that it stands for.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "templates/expression/functions.hpp"

namespace shapejit {

struct Expression {
  struct Node {
    enum class Kind : std::uint8_t { acc, operand, number, call };

    Kind kind;
    /// The same for all ways to write the node that differ in blanks, letter case, brackets, the
    /// spelling of numbers, or the order of arguments where that does not matter.
    std::string text;
    double number = 0;
    const expression::Function* function = nullptr;
    std::vector<int> arguments{};  ///< Earlier nodes.
  };

  /// Throws InvalidProblem, with the position and the cause.
  static Expression parse(std::string_view text);

  const Node& result() const { return nodes.back(); }
  /// Of an operand's node, among `operands`.
  int index_of(const Node& operand) const;
  /// Its inputs are the sum and then the operands.
  expression::Program program(expression::Dialect dialect) const;

  std::vector<Node> nodes;            ///< No two are equal.
  std::vector<std::string> operands;  ///< Their names, sorted.
};

}  // namespace shapejit
