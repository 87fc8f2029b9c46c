// The files of a cache's folder, known by their names alone. Nothing here sees a file of another
// name, or follows a link, and any file may vanish under it.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <vector>

namespace shapejit::cache {

struct StoredFile {
  /// A draft is an unfinished write.
  enum class Role : std::uint8_t { kernel, tuning, draft };

  /// A live writer takes milliseconds.
  bool is_abandoned_draft() const;

  std::filesystem::path path;
  Role role;
  std::uint64_t bytes;
  std::chrono::system_clock::time_point last_use;
};

/// Throws std::system_error if the folder is there and cannot be read.
std::vector<StoredFile> list_files(const std::filesystem::path& folder);

/// The abandoned drafts, and as many of the least recently used kernels as must go for the other
/// kernels to fit `limit`. A tuning is small and dear, and always stays.
std::vector<StoredFile> surplus_of(std::vector<StoredFile> files, std::uint64_t limit);

/// Removes the surplus around a file that was just written, and returns how many kernels went.
///
/// It looks at about a thousand files, which are all of a small cache. In a large one they are a
/// fair sample, as names are hashes, and are held to their share of the limit.
int trim_around(const std::filesystem::path& written, std::uint64_t limit);

}  // namespace shapejit::cache
