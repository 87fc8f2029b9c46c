#include "shapejit/manifest.hpp"

#include <fmt/format.h>

#include <system_error>
#include <utility>

#include "jit/files.hpp"
#include "src/core/checks.hpp"
#include "src/runtime/line.hpp"

namespace shapejit {
namespace {

/// Takes a manifest piece by piece, so that a huge file of another kind is refused at its first
/// wrong line.
class ManifestReader {
 public:
  ManifestReader(std::string line_label, const std::vector<std::string>& overrides)
      : line_label_(std::move(line_label)) {
    for (const std::string& text : overrides) overrides_.push_back(parse_override(text));
  }

  void read(std::string_view piece) {
    naming_the_line([&] {
      if (line_end_ == '\0') begin(piece);
      for (std::size_t end = 0; (end = piece.find(line_end_)) != std::string_view::npos;) {
        add_to_line(piece.substr(0, end));
        end_line();
        piece.remove_prefix(end + 1);
      }
      add_to_line(piece);
    });
  }

  std::vector<ManifestRow> finish() && {
    naming_the_line([&] { end_line(); });
    return std::move(rows_);
  }

 private:
  template <class Step>
  void naming_the_line(const Step& step) const {
    try {
      step();
    } catch (const InvalidProblem& error) {
      throw InvalidProblem(error.field(), error.message(),
                           fmt::format("{}{}", line_label_, line_number_));
    }
  }

  void begin(std::string_view first_piece) {
    require(first_piece.substr(0, 4).find('\0') == std::string_view::npos, "",
            "this is UTF-16, or not text at all; save the manifest as UTF-8");
    // Classic Mac files end their lines with a bare carriage return.
    const auto has = [&](char letter) {
      return first_piece.find(letter) != std::string_view::npos;
    };
    line_end_ = has('\r') && !has('\n') ? '\r' : '\n';
  }

  /// A comment may be of any length, and is not kept.
  void add_to_line(std::string_view text) {
    if (in_comment_) return;
    const std::size_t comment = text.find('#');
    in_comment_ = comment != std::string_view::npos;
    line_ += text.substr(0, comment);
    check_length(line_);
  }

  void end_line() {
    parse_line(std::exchange(line_, {}), overrides_, rows_);
    in_comment_ = false;
    ++line_number_;
  }

  std::string line_label_;
  std::vector<Token> overrides_;
  char line_end_ = '\0';  // Until the first piece shows it.
  std::size_t line_number_ = 1;
  std::string line_;
  bool in_comment_ = false;
  std::vector<ManifestRow> rows_;
};

}  // namespace

std::vector<ManifestRow> parse_manifest(std::string_view text,
                                        const std::vector<std::string>& overrides) {
  ManifestReader reader("line ", overrides);
  reader.read(text);
  return std::move(reader).finish();
}

std::vector<ManifestRow> read_manifest(const std::filesystem::path& file,
                                       const std::vector<std::string>& overrides) {
  ManifestReader reader(file.string() + ":", overrides);
  try {
    read_in_pieces(file, [&](std::string_view piece) { reader.read(piece); });
  } catch (const std::system_error& error) {
    throw InvalidArgument("", error.what());
  }
  return std::move(reader).finish();
}

}  // namespace shapejit
