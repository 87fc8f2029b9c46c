#include "src/core/values.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <numeric>
#include <tuple>
#include <utility>

#include "shapejit/error.hpp"
#include "src/core/types.hpp"

namespace shapejit {
namespace {

[[noreturn]] void reject(const Token& token, std::string_view expected,
                         std::string_view remedy = {}) {
  throw InvalidProblem(
      token.name, fmt::format("expected {}, got {}{}", expected, in_quotes(token.value), remedy));
}

template <class Number>
Number read_number(std::string_view text, const Token& token, std::string_view expected) {
  Number number{};
  const char* const end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, number);
  if (result.ec == std::errc::result_out_of_range) reject(token, "a number that fits 64 bits");
  if (result.ec != std::errc() || result.ptr != end) reject(token, expected);
  return number;
}

std::vector<std::int64_t> read_list(const Token& token, std::string_view expected) {
  std::vector<std::int64_t> numbers;
  if (token.value.empty()) return numbers;
  for (const std::string_view part : split(token.value, "xX,")) {
    numbers.push_back(read_number<std::int64_t>(part, token, expected));
  }
  return numbers;
}

/// The fewest letters to add, drop, replace or swap with a neighbour.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> above = row;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    const std::vector<std::size_t> two_above = std::exchange(above, row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] =
          std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string suggestion(std::string_view word, Names names) {
  const std::string lower = lower_case(word);
  std::string_view nearest;
  std::size_t least = (lower.size() + 1) / 3 + 1;
  for (const std::string_view name : names) {
    // Such as padding for pad, and conv for conv2d.
    const bool is_start = std::min(name.size(), lower.size()) >= 3 &&
                          (lower.starts_with(name) || name.starts_with(lower));
    const std::size_t distance = std::min(edit_distance(lower, name), is_start ? 1 : least);
    if (distance < least) std::tie(nearest, least) = std::tie(name, distance);
  }
  return nearest.empty() ? "" : fmt::format("; did you mean {}?", nearest);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (std::size_t begin = 0; begin <= text.size();) {
    const std::size_t end = std::min(text.find_first_of(separators, begin), text.size());
    parts.push_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return parts;
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  return fmt::format("{:?}{}", text.substr(0, kLongest), text.size() > kLongest ? "..." : "");
}

Names names_of(DType /*tag*/) {
  static constexpr auto kNames = [] {
    std::array<std::string_view, std::size(kTypes)> names;
    std::ranges::transform(kTypes, names.begin(), &Type::name);
    return names;
  }();
  return kNames;
}

Names names_of(Layout /*tag*/) {
  static constexpr std::string_view kNames[] = {"nchw", "nhwc", "nchw4", "nchw8"};
  return kNames;
}

Names names_of(WeightLayout /*tag*/) {
  static constexpr std::string_view kNames[] = {"oihw", "ohwi"};
  return kNames;
}

/// Each but the first names a function of templates/expression/functions.cpp.
Names names_of(Activation /*tag*/) {
  static constexpr std::string_view kNames[] = {"none",   "relu", "relu6", "sigmoid",
                                                "hswish", "silu", "gelu"};
  return kNames;
}

Names names_of(Math /*tag*/) {
  static constexpr std::string_view kNames[] = {"strict", "tf32"};
  return kNames;
}

Names names_of(ConvAlgo /*tag*/) {
  static constexpr std::string_view kNames[] = {"auto", "direct", "winograd2", "winograd4",
                                                "winograd6"};
  return kNames;
}

Names names_of(ConvPass /*tag*/) {
  static constexpr std::string_view kNames[] = {"forward", "transposed", "backward_data",
                                                "backward_weights"};
  return kNames;
}

Names names_of(Prepack /*tag*/) {
  static constexpr std::string_view kNames[] = {"none", "a", "b", "ab"};
  return kNames;
}

Names names_of(Reduction /*tag*/) {
  static constexpr std::string_view kNames[] = {"sum", "mean", "max"};
  return kNames;
}

Names names_of(Normalization /*tag*/) {
  static constexpr std::string_view kNames[] = {"layer", "rms", "softmax"};
  return kNames;
}

Names names_of(Interpolation /*tag*/) {
  static constexpr std::string_view kNames[] = {"nearest", "nearest_exact", "bilinear"};
  return kNames;
}

Names names_of(Mask /*tag*/) {
  static constexpr std::string_view kNames[] = {"none", "additive", "boolean"};
  return kNames;
}

Names names_of(detail::Varying /*tag*/) {
  static constexpr std::string_view kNames[] = {"none", "m", "batch", "w", "queries", "keys", "0",
                                                "1",    "2", "3",     "4", "5",       "6",    "7"};
  return kNames;
}

std::size_t read_name(const Token& token, Names names) {
  const auto found = std::ranges::find(names, lower_case(token.value));
  if (found == names.end())
    reject(token, fmt::format("one of {}", fmt::join(names, " ")), suggestion(token.value, names));
  return static_cast<std::size_t>(found - names.begin());
}

void read_value(const Token& token, bool& value) {
  static constexpr std::string_view kNames[] = {"0", "1", "false", "true"};
  value = read_name(token, kNames) % 2 == 1;
}

void read_value(const Token& token, std::int64_t& value) {
  value = read_number<std::int64_t>(token.value, token, "a whole number");
}

void read_value(const Token& token, double& value) {
  value = read_number<double>(token.value, token, "a number such as 0.5");
}

void read_value(const Token& token, Nchw& value) {
  constexpr std::string_view kExpected = "four numbers, NxCxHxW";
  const auto list = read_list(token, kExpected);
  if (list.size() != 4) reject(token, kExpected);
  value = {list[0], list[1], list[2], list[3]};
}

void read_value(const Token& token, Size2d& value) {
  constexpr std::string_view kExpected = "one number or HxW";
  const auto list = read_list(token, kExpected);
  if (list.empty() || list.size() > 2) reject(token, kExpected);
  value = {list.front(), list.back()};
}

void read_value(const Token& token, Padding& value) {
  constexpr std::string_view kExpected = "one number, HxW, or top,left,bottom,right";
  const auto list = read_list(token, kExpected);
  if (list.size() != 1 && list.size() != 2 && list.size() != 4) reject(token, kExpected);
  value = list.size() == 4 ? Padding(list[0], list[1], list[2], list[3])
                           : Padding(list.front(), list.back());
}

void read_value(const Token& token, std::vector<std::int64_t>& value) {
  value = read_list(token, "numbers separated by x or commas");
}

std::string to_text(bool value) {
  return value ? "1" : "0";
}

std::string to_text(std::int64_t value) {
  return fmt::to_string(value);
}

std::string to_text(double value) {
  return fmt::to_string(value);
}

std::string to_text(const Nchw& value) {
  return fmt::format("{}x{}x{}x{}", value.n, value.c, value.h, value.w);
}

std::string to_text(const Size2d& value) {
  return value.h == value.w ? to_text(value.h) : fmt::format("{}x{}", value.h, value.w);
}

std::string to_text(const Padding& value) {
  if (value.top == value.bottom && value.left == value.right) {
    return to_text(Size2d(value.top, value.left));
  }
  return fmt::format("{},{},{},{}", value.top, value.left, value.bottom, value.right);
}

std::string to_text(const std::vector<std::int64_t>& value) {
  return fmt::format("{}", fmt::join(value, ","));
}

}  // namespace shapejit
