#include "bench/fit/coefficients.hpp"

#include <fmt/format.h>

#include <regex>
#include <sstream>

#include "jit/files.hpp"

namespace shapejit::bench {
namespace {

/// Its groups are what precedes the value, and the value.
bool is_coefficient(const std::string& line, std::smatch& found) {
  static const std::regex initializer(R"(( *\.\w+ = )([^,{]+),.*)");
  return std::regex_match(line, found, initializer);
}

}  // namespace

Coefficients read_coefficients(const std::filesystem::path& file) {
  std::istringstream lines(read_file(file));
  Coefficients coefficients;
  std::smatch found;
  for (std::string line; std::getline(lines, line);) {
    if (is_coefficient(line, found)) coefficients.push_back({std::stod(found.str(2))});
  }
  return coefficients;
}

void rewrite_coefficients(const std::filesystem::path& file, std::string_view heading,
                          const Coefficients& coefficients) {
  std::istringstream lines(read_file(file));
  std::string text = fmt::format("// {}\n", heading);
  auto next = coefficients.begin();
  std::smatch found;
  for (std::string line; std::getline(lines, line);) {
    if (is_coefficient(line, found)) {
      const auto [value, error] = *next++;
      text += fmt::format("{:<40}// +- {:.0f}%\n", fmt::format("{}{:.3g},", found.str(1), value),
                          100 * error);
    } else if (!line.starts_with("//")) {
      text += line + '\n';
    }
  }
  write_file(file, text);
}

}  // namespace shapejit::bench
