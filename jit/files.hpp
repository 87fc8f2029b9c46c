// Whole-file reads and writes. Both throw std::system_error, naming the path and the cause.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace shapejit {

std::string read_file(const std::filesystem::path& path);

/// Writes under a unique name and renames, so that a reader sees all of the content or none.
void write_file(const std::filesystem::path& path, std::string_view content);

}  // namespace shapejit
