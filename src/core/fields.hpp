// An operation lists its fields once. Parsing, printing, overrides and the key of a memory hit all
// follow from that list, and a member that is left out of it does not compile.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "src/core/values.hpp"

namespace shapejit {

template <class Op, class Value>
struct Field {
  std::string text_of(const Op& op) const {
    return write != nullptr ? write(op) : to_text(op.*member);
  }

  std::string_view name;  ///< Empty for a member that the operation's name stands for.
  Value Op::* member;
  bool required = false;
  /// In place of the usual text of its type.
  std::string (*write)(const Op&) = nullptr;
};

template <class Op, class Value>
constexpr Field<Op, Value> field(std::string_view name, Value Op::* member,
                                 std::type_identity_t<std::string (*)(const Op&)> write = nullptr) {
  return {name, member, false, write};
}

/// A field with no default.
template <class Op, class Value>
constexpr Field<Op, Value> required_field(
    std::string_view name, Value Op::* member,
    std::type_identity_t<std::string (*)(const Op&)> write = nullptr) {
  return {name, member, true, write};
}

/// The fields that every operation with an activation ends with.
template <class Op>
constexpr auto epilogue_fields() {
  return std::tuple(field("dtype", &Op::dtype), field("bias", &Op::bias),
                    field("residual", &Op::residual), field("act", &Op::act),
                    field("out_dtype", &Op::out_dtype), field("math", &Op::math),
                    field("align", &Op::align));
}

/// Those that the operations of a Nest end with.
template <class Op>
constexpr auto view_fields() {
  return std::tuple(field("x_strides", &Op::x_strides), field("y_strides", &Op::y_strides),
                    field("dtype", &Op::dtype), field("out_dtype", &Op::out_dtype),
                    field("align", &Op::align));
}

/// Initializes a member of any type. Its number is only for repeating it.
template <std::size_t>
struct AnyMember {
  template <class Value>
  operator Value() const;
};

template <class Op, std::size_t... kIndices>
constexpr bool has_members(std::index_sequence<kIndices...> /*count*/) {
  return requires { Op{AnyMember<kIndices>{}...}; };
}

template <class Op, class... Values>
constexpr bool lists_each_member(const std::tuple<Field<Op, Values>...>& fields) {
  const auto are_same = []<class One, class Other>(One one, Other other) {
    if constexpr (std::is_same_v<One, Other>) return one == other;
    return false;
  };
  const auto is_listed_once = [&](auto member) {
    return std::apply(
        [&](const auto&... one) { return (int{are_same(member, one.member)} + ...) == 1; }, fields);
  };
  return std::apply([&](const auto&... one) { return (is_listed_once(one.member) && ...); },
                    fields) &&
         has_members<Op>(std::make_index_sequence<sizeof...(Values)>()) &&
         !has_members<Op>(std::make_index_sequence<sizeof...(Values) + 1>());
}

}  // namespace shapejit
