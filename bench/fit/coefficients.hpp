// A file of src/targets/cpu/cores or src/targets/gpu/cards, which the library compiles and the
// fitter reads and writes.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace shapejit::bench {

struct Coefficient {
  double value;
  double error = 0;  ///< The standard error, as a share of the value.
};

/// In the order of the members of its target's Costs.
using Coefficients = std::vector<Coefficient>;

Coefficients read_coefficients(const std::filesystem::path& file);
void rewrite_coefficients(const std::filesystem::path& file, std::string_view heading,
                          const Coefficients& coefficients);

}  // namespace shapejit::bench
