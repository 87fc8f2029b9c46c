#include "jit/cache/folder.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <optional>
#include <string>

namespace shapejit::cache {
namespace fs = std::filesystem;
namespace {

using Role = StoredFile::Role;

constexpr int kSubfolders = 256;

bool take_hex(std::string_view& rest, std::size_t digits) {
  if (std::min(rest.find_first_not_of("0123456789abcdef"), rest.size()) != digits) return false;
  rest.remove_prefix(digits);
  return true;
}

bool take(std::string_view& rest, std::string_view text) {
  if (!rest.starts_with(text)) return false;
  rest.remove_prefix(text.size());
  return true;
}

std::optional<Role> role_of(std::string_view name) {
  if (!take_hex(name, 32)) return std::nullopt;
  const bool is_kernel = take(name, ".kernel");
  if (!is_kernel && !take(name, ".tuning")) return std::nullopt;
  if (name.empty()) return is_kernel ? Role::kernel : Role::tuning;
  if (take(name, ".") && take_hex(name, 16) && name == ".tmp") return Role::draft;
  return std::nullopt;
}

void list_subfolder(const fs::path& folder, int index, std::vector<StoredFile>& files) {
  const std::string prefix = fmt::format("{:02x}", index);
  const fs::path subfolder = folder / prefix;
  if (!fs::is_directory(fs::symlink_status(subfolder))) return;
  std::error_code error;
  const fs::directory_iterator entries(subfolder, error);
  if (error && error != std::errc::no_such_file_or_directory)
    throw std::system_error(error, "cannot read " + subfolder.string());
  for (const fs::directory_entry& entry : entries) {
    const std::string name = entry.path().filename();
    const std::optional<Role> role = role_of(name);
    struct stat status{};
    if (!role || !name.starts_with(prefix) || lstat(entry.path().c_str(), &status) != 0 ||
        !S_ISREG(status.st_mode))
      continue;
    const auto since_epoch = std::chrono::seconds(status.st_mtim.tv_sec) +
                             std::chrono::nanoseconds(status.st_mtim.tv_nsec);
    files.push_back({entry.path(), *role, static_cast<std::uint64_t>(status.st_size),
                     std::chrono::system_clock::time_point(since_epoch)});
  }
}

}  // namespace

bool StoredFile::is_abandoned_draft() const {
  return role == Role::draft &&
         last_use < std::chrono::system_clock::now() - std::chrono::minutes(10);
}

std::vector<StoredFile> list_files(const fs::path& folder) {
  std::vector<StoredFile> files;
  for (int index = 0; index < kSubfolders; ++index) list_subfolder(folder, index, files);
  return files;
}

std::vector<StoredFile> surplus_of(std::vector<StoredFile> files, std::uint64_t limit) {
  std::ranges::sort(files, std::greater(), &StoredFile::last_use);
  std::vector<StoredFile> surplus;
  std::uint64_t bytes = 0;
  for (StoredFile& file : files) {
    if (file.role == Role::kernel) bytes += file.bytes;
    if (file.is_abandoned_draft() || (file.role == Role::kernel && bytes > limit))
      surplus.push_back(std::move(file));
  }
  return surplus;
}

int trim_around(const fs::path& written, std::uint64_t limit) {
  constexpr std::size_t kFairSample = 1024;
  const fs::path folder = written.parent_path().parent_path();
  const int first = std::stoi(written.parent_path().filename(), nullptr, 16);
  std::vector<StoredFile> files;
  int seen = 0;
  while (seen < kSubfolders && files.size() < kFairSample)
    list_subfolder(folder, (first + seen++) % kSubfolders, files);
  // File times are too coarse to tell that it is the newest.
  for (StoredFile& file : files) {
    if (file.path == written) file.last_use = std::chrono::system_clock::time_point::max();
  }
  int kernels = 0;
  std::error_code ignored;
  const std::uint64_t share = seen == kSubfolders ? limit : limit / kSubfolders * seen;
  for (const StoredFile& file : surplus_of(std::move(files), share)) {
    if (fs::remove(file.path, ignored) && file.role == Role::kernel) ++kernels;
  }
  return kernels;
}

}  // namespace shapejit::cache
