#pragma once

#include <fmt/compile.h>
#include <fmt/format.h>

#include <algorithm>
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
/// A fixed name is always a constant. A variable one is too, unless it is among the given names.
/// Its value is then not in the text, but a word for each launch to pass
/// (templates/cuda/common/given.cuh).
class Prelude {
 public:
  struct Given {
    bool all = false;  ///< This makes the kernel generic.
    /// A struct's member is written as "A::kRows".
    std::vector<std::string> names{};
  };

  /// `Index` is the type of extents and offsets; 64 bits cost registers and instructions.
  Prelude(bool wide_index, Given given) : wide_index_(wide_index), given_(std::move(given)) {}

  bool is_generic() const { return given_.all; }
  bool has_wide_index() const { return wide_index_; }
  const std::vector<std::int64_t>& given_words() const { return words_; }

  Prelude& variable_index(std::string_view name, std::int64_t value) {
    return variable("Index", name, value, value);
  }
  Prelude& variable_int(std::string_view name, std::int64_t value) {
    return variable("int", name, value, value);
  }
  Prelude& variable_bool(std::string_view name, bool value) {
    return variable("bool", name, value, value ? 1 : 0);
  }
  Prelude& variable_float(std::string_view name, double value) {
    const auto single = static_cast<float>(value);
    return variable("float", name, fmt::format("{:a}f", single),
                    std::bit_cast<std::uint32_t>(single));
  }

  Prelude& fixed_index(std::string_view name, std::int64_t value) {
    return fixed("Index", name, value);
  }
  Prelude& fixed_int(std::string_view name, std::int64_t value) {
    return fixed("int", name, value);
  }
  Prelude& fixed_bool(std::string_view name, bool value) { return fixed("bool", name, value); }
  template <class Value>
  Prelude& fixed(std::string_view type, std::string_view name, const Value& value) {
    // Each new run-time extent writes hundreds of these.
    fmt::format_to(std::back_inserter(text_), FMT_COMPILE("{}constexpr {} {} = {};\n"), prefix(),
                   type, name, value);
    return *this;
  }

  /// Constants that a template takes as a parameter pack, and reads with entry(). They are given
  /// only in a generic kernel.
  Prelude& list(std::string_view name, std::vector<std::int64_t> values) {
    if (!std::exchange(has_lists_, true)) text_ += "template <Index...>\nstruct List {};\n";
    for (std::int64_t& value : values) value = is_generic() ? give(value) : value;
    return write("using {} = List<{}>;\n", name, fmt::join(values, ", "));
  }

  /// The constants between these two are a struct's, so that a template can take them as a type.
  Prelude& open_struct(std::string_view name, std::string_view base = {}) {
    scope_ = fmt::format("{}::", name);
    return write("struct {}{}{} {{\n", name, base.empty() ? "" : " : ", base);
  }
  Prelude& close_struct() {
    scope_.clear();
    return write("}};\n");
  }

  /// For the choices that `if constexpr` cannot make, such as a kernel's attributes.
  template <class Value>
  Prelude& macro(std::string_view name, const Value& value) {
    return write("#define {} {}\n", name, value);
  }

  Prelude& code(std::string_view source) {
    text_ += source;
    return *this;
  }

  /// `other` has no given names, and no lists.
  Prelude& append(const Prelude& other) { return code(other.text_); }

  /// The template's kernel is to be called KERNEL, which becomes `symbol`.
  std::string including(std::string_view template_file, std::string_view symbol) const {
    return fmt::format(
        "using Index = {0};\n#define KERNEL {1}\n#define GENERIC {2:d}\nconstexpr bool kGeneric = "
        "{2};\n{3}{4}#include \"{5}\"\n",
        wide_index_ ? "long long" : "int", symbol, is_generic(),
        words_.empty()
            ? ""
            : fmt::format(
                  "constexpr int kGivenWords = {};\n#include \"templates/cuda/common/given.cuh\"\n",
                  words_.size()),
        text_, template_file);
  }

  bool has_source_of(const Prelude& other) const {
    return wide_index_ == other.wide_index_ && text_ == other.text_;
  }

 private:
  template <class... Args>
  Prelude& write(fmt::format_string<Args...> format, Args&&... args) {
    return code(fmt::format(format, std::forward<Args>(args)...));
  }

  std::string_view prefix() const { return scope_.empty() ? "" : "  static "; }

  template <class Value>
  Prelude& variable(std::string_view type, std::string_view name, const Value& value,
                    std::int64_t word) {
    const auto is_this = [&](const std::string& given) {
      return given.size() == scope_.size() + name.size() && given.starts_with(scope_) &&
             given.ends_with(name);
    };
    if (!given_.all && std::ranges::none_of(given_.names, is_this)) return fixed(type, name, value);
    return write("{}constexpr Given<{}, {}> {}{{}};\n", prefix(), type, give(word), name);
  }

  std::int64_t give(std::int64_t word) {
    words_.push_back(word);
    return std::ssize(words_) - 1;
  }

  bool wide_index_;
  Given given_;
  std::string text_, scope_;
  std::vector<std::int64_t> words_;
  bool has_lists_ = false;
};

}  // namespace shapejit::cuda
