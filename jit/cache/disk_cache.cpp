#include "jit/cache/disk_cache.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <system_error>

#include "jit/cache/hash.hpp"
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

/// Removes the drafts beside an entry whose writers were killed. A live writer takes milliseconds.
void remove_leftovers(const fs::path& path) {
  const auto cutoff = fs::file_time_type::clock::now() - std::chrono::minutes(10);
  std::error_code ignored;
  for (const auto& file : fs::directory_iterator(path.parent_path(), ignored)) {
    if (file.path().extension() == ".tmp" && file.path().stem().stem().extension() == ".kernel" &&
        file.last_write_time(ignored) < cutoff) {
      fs::remove(file, ignored);
    }
  }
}

}  // namespace

fs::path DiskCache::path_of(const Key& key) const {
  const std::string name =
      digest(fmt::format("{}\n{}\n{}", key.problem, key.target, key.generator));
  return folder_ / name.substr(0, 2) / (name + ".kernel");
}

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
    remove_leftovers(path);
  } catch (const std::system_error& error) {
    throw CacheError("cache", error.what());
  }
}

}  // namespace shapejit::cache
