#include "bench/fit/coefficients.hpp"

#include <fmt/format.h>

#include <regex>

#include "jit/files.hpp"

namespace shapejit::bench {

Coefficients read_coefficients(const std::filesystem::path& file) {
  const std::string text = read_file(file);
  const std::regex initializer(R"(\n\.(\w+) = ([^,]+),)");
  Coefficients coefficients;
  for (std::sregex_iterator found(text.begin(), text.end(), initializer), end; found != end;
       ++found)
    coefficients.push_back({found->str(1), std::stod(found->str(2))});
  return coefficients;
}

void write_coefficients(const std::filesystem::path& file, std::string_view heading,
                        const Coefficients& coefficients) {
  std::string text = fmt::format("// {}\n", heading);
  for (const auto& [name, value, error] : coefficients) {
    text += fmt::format("{:<40}// +- {:.0f}%\n", fmt::format(".{} = {:.3g},", name, value),
                        100 * error);
  }
  write_file(file, text);
}

}  // namespace shapejit::bench
