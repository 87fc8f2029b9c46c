#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <unordered_set>

#include "jit/fork.hpp"

namespace shapejit {

/// Appends to a manifest the lines that it lacks. Threads and processes may share the file.
class Recorder {
 public:
  /// With an empty path it does nothing. Throws InvalidArgument if the file cannot be written.
  explicit Recorder(std::filesystem::path file);

  /// Throws std::system_error, having left no part of the line.
  void record(const std::string& line);

 private:
  std::filesystem::path path_;
  ForkSafeMutex mutex_;
  std::unordered_set<std::uint64_t> known_;  // Hashes of the lines up to `read_bytes_`.
  std::uint64_t read_bytes_ = 0;
};

}  // namespace shapejit
