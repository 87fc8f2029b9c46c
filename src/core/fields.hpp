// An operation lists its fields once; parsing, printing and overrides all follow from the list.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "src/core/values.hpp"

namespace shapejit {

template <class Op>
struct Field {
  std::string_view name;
  void (*read)(const Token&, Op&);
  std::string (*write)(const Op&);
  bool required = false;
};

template <class Op>
using Fields = std::vector<Field<Op>>;

template <class Op, class Value>
Op owner_of(Value Op::*);

template <auto Member, class Op = decltype(owner_of(Member))>
Field<Op> field(std::string_view name) {
  return {name, [](const Token& token, Op& op) { read_value(token, op.*Member); },
          [](const Op& op) { return to_text(op.*Member); }};
}

/// A field with no default. `write` replaces the usual text of its type.
template <auto Member, class Op = decltype(owner_of(Member))>
Field<Op> required_field(std::string_view name,
                         std::type_identity_t<std::string (*)(const Op&)> write = nullptr) {
  const Field<Op> usual = field<Member>(name);
  return {name, usual.read, write != nullptr ? write : usual.write, true};
}

/// Appends the fields that every arithmetic operation ends with.
template <class Op>
Fields<Op> with_epilogue_fields(Fields<Op> fields) {
  fields.insert(fields.end(), {field<&Op::dtype>("dtype"), field<&Op::bias>("bias"),
                               field<&Op::residual>("residual"), field<&Op::act>("act"),
                               field<&Op::out_dtype>("out_dtype"), field<&Op::math>("math"),
                               field<&Op::align>("align")});
  return fields;
}

}  // namespace shapejit
