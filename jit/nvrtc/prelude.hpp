#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace shapejit::cuda {

/// The only generated part of a CUDA kernel: named constants, and then the template's #include.
class Prelude {
 public:
  /// `Index` is the type of extents and offsets; 64 bits cost registers and instructions.
  explicit Prelude(bool wide_index)
      : text_(fmt::format("using Index = {};\n", wide_index ? "long long" : "int")) {}

  Prelude& index(std::string_view name, std::int64_t value) { return add("Index", name, value); }
  Prelude& number(std::string_view name, std::int64_t value) { return add("int", name, value); }
  Prelude& flag(std::string_view name, bool value) { return add("bool", name, value); }

  /// For the choices that `if constexpr` cannot make, such as a kernel's attributes.
  Prelude& macro(std::string_view name, bool value) {
    text_ += fmt::format("#define {} {:d}\n", name, value);
    return *this;
  }

  std::string including(std::string_view template_file) const {
    return fmt::format("{}#include \"{}\"\n", text_, template_file);
  }

 private:
  template <class Value>
  Prelude& add(std::string_view type, std::string_view name, Value value) {
    text_ += fmt::format("constexpr {} {} = {};\n", type, name, value);
    return *this;
  }

  std::string text_;
};

}  // namespace shapejit::cuda
