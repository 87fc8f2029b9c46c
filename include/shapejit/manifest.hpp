#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "shapejit/export.hpp"
#include "shapejit/problem.hpp"

namespace shapejit {

struct SHAPEJIT_LAYOUT(4) ManifestRow {
  Problem problem;
  std::string name;        ///< The row's `name=`, or empty.
  std::int64_t count = 1;  ///< The row's `count=`: how often a network runs it.
};

/// Parses problem lines, skipping blank ones and `#` comments. A list such as m={1,2,4} or
/// m={16..512..16} gives a row for each value, up to 100,000 rows in all. Each of `overrides` is a
/// "field=value" set on every row whose operation has that field; "batch" also sets a
/// convolution's N. Throws InvalidProblem naming the line, or InvalidArgument for an override.
SHAPEJIT_API std::vector<ManifestRow> parse_manifest(
    std::string_view text, const std::vector<std::string>& overrides = {});

/// parse_manifest() of a file. Throws InvalidArgument if it cannot be read.
SHAPEJIT_API std::vector<ManifestRow> read_manifest(const std::filesystem::path& file,
                                                    const std::vector<std::string>& overrides = {});

}  // namespace shapejit
