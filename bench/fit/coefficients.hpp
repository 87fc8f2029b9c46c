// A file of src/targets/cpu/cores, which the library compiles and the fitter reads and writes.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace shapejit::bench {

struct Coefficient {
  std::string name;
  double value;
  double error = 0;  ///< The standard error, as a share of the value.
};

/// In the order of the members of cpu::Costs.
using Coefficients = std::vector<Coefficient>;

Coefficients read_coefficients(const std::filesystem::path& file);
void write_coefficients(const std::filesystem::path& file, std::string_view heading,
                        const Coefficients& coefficients);

}  // namespace shapejit::bench
