// Reads and writes of files. They throw std::system_error, naming the path and the cause.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <system_error>

namespace shapejit {

std::string read_file(const std::filesystem::path& path, std::uint64_t from_byte = 0);

/// Every piece but the last has 64 KB.
void read_in_pieces(const std::filesystem::path& path,
                    const std::function<void(std::string_view)>& take, std::uint64_t from_byte = 0);

/// Writes under a unique name and renames, so that a reader sees all of the content or none.
void write_file(const std::filesystem::path& path, std::string_view content);

/// A file that any number of processes add to, made if it is missing.
class AppendedFile {
 public:
  /// Standard error.
  AppendedFile();
  explicit AppendedFile(const std::filesystem::path& path);
  ~AppendedFile();
  AppendedFile(const AppendedFile&) = delete;
  AppendedFile& operator=(const AppendedFile&) = delete;

  /// In one write, so that it does not mix with another's.
  [[nodiscard]] std::error_code append(std::string_view text) const;

  /// Keeps out others who lock it until this object goes, where the file system has locks.
  void lock() const;

 private:
  int file_;
};

}  // namespace shapejit
