#pragma once

#include <fmt/format.h>
#include <nanobind/nanobind.h>

#include <string_view>

namespace shapejit::python {

/// `kMake` is nanobind's type_error or value_error.
template <auto kMake, class... Values>
[[noreturn]] void refuse(std::string_view operand, fmt::format_string<Values...> cause,
                         Values&&... values) {
  throw kMake(
      fmt::format("{}: {}", operand, fmt::format(cause, std::forward<Values>(values)...)).c_str());
}

/// Raises each shapejit::Error as its class in shapejit._errors.
void translate_errors();

}  // namespace shapejit::python
