#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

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

  Prelude& factor(std::string_view name, double value) {
    return add("float", name, fmt::format("{:a}f", static_cast<float>(value)));
  }

  /// Constants that a template takes as a parameter pack.
  Prelude& list(std::string_view name, const std::vector<std::int64_t>& values) {
    if (!std::exchange(has_lists_, true)) text_ += "template <Index...>\nstruct List {};\n";
    text_ += fmt::format("using {} = List<{}>;\n", name, fmt::join(values, ", "));
    return *this;
  }

  /// The constants between these two are a struct's, so that a template can take them as a type.
  Prelude& open_struct(std::string_view name) {
    text_ += fmt::format("struct {} {{\n", name);
    prefix_ = "  static ";
    return *this;
  }
  Prelude& close_struct() {
    text_ += "};\n";
    prefix_ = "";
    return *this;
  }

  /// For the choices that `if constexpr` cannot make, such as a kernel's attributes.
  Prelude& macro(std::string_view name, int value) {
    text_ += fmt::format("#define {} {}\n", name, value);
    return *this;
  }

  std::string including(std::string_view template_file) const {
    return fmt::format("{}#include \"{}\"\n", text_, template_file);
  }

 private:
  template <class Value>
  Prelude& add(std::string_view type, std::string_view name, Value value) {
    text_ += fmt::format("{}constexpr {} {} = {};\n", prefix_, type, name, value);
    return *this;
  }

  std::string text_;
  std::string_view prefix_;
  bool has_lists_ = false;
};

}  // namespace shapejit::cuda
