#include "jit/cache/disk_cache.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

#include "jit/files.hpp"
#include "shapejit/error.hpp"

namespace shapejit::cache {
namespace fs = std::filesystem;
namespace {

/// Unlike create_directories, never makes a folder that any user may write, whatever the umask.
void make_folders(const fs::path& folder) {
  if (fs::is_directory(folder)) return;
  if (folder.has_relative_path() && folder.has_parent_path()) make_folders(folder.parent_path());
  if (mkdir(folder.c_str(), 0775) != 0 && errno != EEXIST) {
    throw std::system_error(errno, std::generic_category(), "cannot create " + folder.string());
  }
}

}  // namespace

bool DiskCache::trusted(const fs::path& path) const {
  if (trust_shared_) return true;
  const auto is_open_to_all = [](const fs::path& file) {
    return (fs::status(file).permissions() & fs::perms::others_write) != fs::perms::none;
  };
  // In a folder such as /tmp, any user may have made it first.
  struct stat status{};
  const bool foreign =
      stat(path.c_str(), &status) != 0 || (status.st_uid != geteuid() && status.st_uid != 0);
  return !is_open_to_all(path) && !(foreign && is_open_to_all(fs::canonical(path).parent_path()));
}

std::optional<Entry> DiskCache::find(const Key& key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path path = path_of(key);
  try {
    if (!fs::is_regular_file(path) || !trusted(folder_) || !trusted(path.parent_path()) ||
        !trusted(path)) {
      return std::nullopt;
    }
    auto entry = decode(read_file(path));
    return entry && entry->key == key ? std::move(entry) : std::nullopt;
  } catch (const std::system_error&) {
    return std::nullopt;
  }
}

void DiskCache::mark_used(const Key& key) const {
  utimensat(AT_FDCWD, path_of(key).c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
}

void DiskCache::store(const Entry& entry) const {
  if (folder_.empty()) throw CacheError("cache", "there is no folder; set SHAPEJIT_CACHE_DIR");
  const fs::path path = path_of(entry.key);
  try {
    for (const fs::path& folder : {folder_, path.parent_path()}) {
      make_folders(folder);
      if (!trusted(folder)) {
        throw CacheError("cache",
                         fmt::format("any user may write {}; choose a private folder, or set "
                                     "SHAPEJIT_TRUST_SHARED_CACHE=1",
                                     folder.string()));
      }
    }
    write_file(path, encode(entry));

  } catch (const std::system_error& error) {
    throw CacheError("cache", error.what());
  }
}

}  // namespace shapejit::cache
