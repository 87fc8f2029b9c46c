// The text form of each type that a field can have. Nothing here depends on the locale.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "shapejit/problem.hpp"

namespace shapejit {

/// One `name=value` of a line.
struct Token {
  std::string name;
  std::string value;
};

std::string lower_case(std::string_view text);
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
/// The user's text, shortened and escaped for a message.
std::string in_quotes(std::string_view text);

using Names = std::span<const std::string_view>;
/// "; did you mean NAME?" if one of the names is near the word, and else nothing.
std::string suggestion(std::string_view word, Names names);

Names names_of(DType /*tag*/);
Names names_of(Layout /*tag*/);
Names names_of(WeightLayout /*tag*/);
Names names_of(Activation /*tag*/);
Names names_of(Math /*tag*/);
Names names_of(ConvAlgo /*tag*/);
Names names_of(ConvPass /*tag*/);
Names names_of(Prepack /*tag*/);
Names names_of(Reduction /*tag*/);
Names names_of(Normalization /*tag*/);
Names names_of(Interpolation /*tag*/);
Names names_of(Mask /*tag*/);
Names names_of(detail::Varying /*tag*/);

// Each read_value throws InvalidProblem, saying what the field expects.
void read_value(const Token& token, bool& value);
void read_value(const Token& token, std::int64_t& value);
void read_value(const Token& token, double& value);
void read_value(const Token& token, Nchw& value);
void read_value(const Token& token, Size2d& value);
void read_value(const Token& token, Padding& value);
void read_value(const Token& token, std::vector<std::int64_t>& value);
inline void read_value(const Token& token, std::string& value) {
  value = lower_case(token.value);
}
std::size_t read_name(const Token& token, Names names);

template <class Enum>
  requires std::is_enum_v<Enum>
void read_value(const Token& token, Enum& value) {
  value = static_cast<Enum>(read_name(token, names_of(value)));
}

template <class Value>
void read_value(const Token& token, std::optional<Value>& value) {
  read_value(token, value.emplace());
}

std::string to_text(bool value);
std::string to_text(std::int64_t value);
std::string to_text(double value);
std::string to_text(const Nchw& value);
std::string to_text(const Size2d& value);
std::string to_text(const Padding& value);
std::string to_text(const std::vector<std::int64_t>& value);
inline std::string to_text(const std::string& value) {
  return value;
}

template <class Enum>
  requires std::is_enum_v<Enum>
std::string to_text(Enum value) {
  return std::string(names_of(value)[static_cast<std::size_t>(value)]);
}

template <class Value>
std::string to_text(const std::optional<Value>& value) {
  return value ? to_text(*value) : std::string();
}

}  // namespace shapejit
