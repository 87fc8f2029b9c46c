// One line of a graph's text, and the reading of its fields.
#pragma once

#include <map>
#include <optional>

#include "src/graph/network.hpp"

namespace shapejit::graph {

struct Statement {
  /// Empty for a line of only blanks and a comment. Throws InvalidProblem.
  static std::optional<Statement> parse(std::string_view line);

  std::string text;
  std::string name;  ///< Empty for `output` and `vary`.
  std::string operation;
  std::vector<Token> fields{};
  std::vector<std::string> words{};  ///< Of `output` and `vary`.
};

/// Throws InvalidProblem unless an expression could use it.
void check_name(std::string_view name);

/// A network, as statements make it at one value of the run-time extent.
struct Elaboration {
  /// Throws InvalidProblem, which names the node.
  void add(const Statement& statement);
  Id find(std::string_view field, std::string_view name) const;

  /// What `?` stands for. If it is not set, `vary` sets it to the typical value.
  std::optional<int64_t> extent{};
  bool varies = false;
  Network network{};
  std::map<std::string, Id, std::less<>> ids{};
  std::vector<std::string> output_names{};
};

/// Hands out a statement's fields. Each member throws InvalidProblem.
class Fields {
 public:
  /// `known` are all that its operation has.
  Fields(const Statement& statement, const Elaboration& scope, std::string_view known);

  const std::string& name() const { return statement_.name; }
  const std::string& operation() const { return statement_.operation; }
  const Token* find(std::string_view field) const;
  const Token& required(std::string_view field) const;

  template <class Value>
  Value get(std::string_view field, Value fallback) const {
    if (const Token* token = find(field)) read_value(*token, fallback);
    return fallback;
  }
  /// `?` is the run-time extent, and may have a factor and an offset, as in 2*?+1.
  Extents extents(std::string_view field) const;
  Id value(std::string_view field) const;
  std::vector<Id> values(std::string_view field) const;
  /// Those of these fields that it has, as a problem line would, with a blank before each.
  std::string line_of(std::string_view some) const;

 private:
  int64_t extent_of(const std::string& field, std::string_view text) const;

  const Statement& statement_;
  const Elaboration& scope_;
};

/// Adds the nodes of a statement that has a name, and returns the last. It is in nodes.cpp.
Id add_nodes(const Statement& statement, const Elaboration& scope, Network& network);

}  // namespace shapejit::graph
