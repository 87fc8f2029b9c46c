#pragma once

#include <fmt/format.h>

#include <bit>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace shapejit::cuda {

/// The only generated part of a CUDA kernel: named constants, and then the template's #include.
///
/// In a generic prelude, the values of index(), count(), option(), factor() and list() are not in
/// the text. They are words for each launch to give, as templates/cuda/common/given.cuh says.
class Prelude {
 public:
  /// `Index` is the type of extents and offsets; 64 bits cost registers and instructions.
  Prelude(bool wide_index, bool generic) : wide_index_(wide_index), generic_(generic) {}

  bool is_generic() const { return generic_; }
  const std::vector<std::int64_t>& given() const { return given_; }

  Prelude& index(std::string_view name, std::int64_t value) {
    return vary("Index", name, value, value);
  }
  Prelude& count(std::string_view name, std::int64_t value) {
    return vary("int", name, value, value);
  }
  Prelude& option(std::string_view name, bool value) {
    return vary("bool", name, value, value ? 1 : 0);
  }
  Prelude& factor(std::string_view name, double value) {
    const auto single = static_cast<float>(value);
    return vary("float", name, fmt::format("{:a}f", single), std::bit_cast<std::uint32_t>(single));
  }

  // These three are constants in a generic kernel too.
  Prelude& fixed_index(std::string_view name, std::int64_t value) {
    return add("Index", name, value);
  }
  Prelude& number(std::string_view name, std::int64_t value) { return add("int", name, value); }
  Prelude& flag(std::string_view name, bool value) { return add("bool", name, value); }

  /// Constants that a template takes as a parameter pack, and reads with entry().
  Prelude& list(std::string_view name, std::vector<std::int64_t> values) {
    if (!std::exchange(has_lists_, true)) text_ += "template <Index...>\nstruct List {};\n";
    for (std::int64_t& value : values) value = generic_ ? give(value) : value;
    return write("using {} = List<{}>;\n", name, fmt::join(values, ", "));
  }

  /// The constants between these two are a struct's, so that a template can take them as a type.
  Prelude& open_struct(std::string_view name) {
    prefix_ = "  static ";
    return write("struct {} {{\n", name);
  }
  Prelude& close_struct() {
    prefix_ = "";
    return write("}};\n");
  }

  /// For the choices that `if constexpr` cannot make, such as a kernel's attributes.
  Prelude& macro(std::string_view name, int value) { return write("#define {} {}\n", name, value); }

  /// The template's kernel is to be called KERNEL, which becomes `symbol`.
  std::string including(std::string_view template_file, std::string_view symbol) const {
    return fmt::format(
        "using Index = {};\n#define KERNEL {}\n{}{}#include \"{}\"\n",
        wide_index_ ? "long long" : "int", symbol,
        generic_ ? fmt::format("constexpr int kGivenWords = {};\n#include \"templates/cuda/common/given.cuh\"\n",
                               given_.size())
                 : "",
        text_, template_file);
  }

  bool has_source_of(const Prelude& other) const {
    return wide_index_ == other.wide_index_ && text_ == other.text_;
  }

 private:
  template <class... Args>
  Prelude& write(fmt::format_string<Args...> format, Args&&... args) {
    text_ += fmt::format(format, std::forward<Args>(args)...);
    return *this;
  }

  template <class Value>
  Prelude& add(std::string_view type, std::string_view name, const Value& value) {
    return write("{}constexpr {} {} = {};\n", prefix_, type, name, value);
  }

  template <class Value>
  Prelude& vary(std::string_view type, std::string_view name, const Value& value,
                std::int64_t word) {
    if (!generic_) return add(type, name, value);
    return write("{}constexpr Given<{}, {}> {}{{}};\n", prefix_, type, give(word), name);
  }

  std::int64_t give(std::int64_t word) {
    given_.push_back(word);
    return std::ssize(given_) - 1;
  }

  bool wide_index_, generic_;
  std::string text_;
  std::vector<std::int64_t> given_;
  std::string_view prefix_;
  bool has_lists_ = false;
};

}  // namespace shapejit::cuda
