#include "jit/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>
#include <system_error>

namespace shapejit {
namespace {

[[noreturn]] void fail(int error, std::string_view action, const std::filesystem::path& path) {
  throw std::system_error(error, std::generic_category(),
                          fmt::format("cannot {} {}", action, path.string()));
}

/// Returns 0, or errno.
int write_all(int file, std::string_view content) {
  while (!content.empty()) {
    const ssize_t written = write(file, content.data(), content.size());
    if (written >= 0) {
      content.remove_prefix(written);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

}  // namespace

std::string read_file(const std::filesystem::path& path, std::uint64_t from_byte) {
  std::string content;
  read_in_pieces(path, [&](std::string_view piece) { content += piece; }, from_byte);
  return content;
}

void read_in_pieces(const std::filesystem::path& path,
                    const std::function<void(std::string_view)>& take, std::uint64_t from_byte) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"),
                                                             std::fclose);
  if (!file || (from_byte > 0 && std::fseek(file.get(), from_byte, SEEK_SET) != 0))
    fail(errno, "read", path);
  std::string piece(64 << 10, '\0');
  while (std::feof(file.get()) == 0) {
    const std::size_t bytes = std::fread(piece.data(), 1, piece.size(), file.get());
    if (std::ferror(file.get()) != 0) fail(errno, "read", path);
    take({piece.data(), bytes});
  }
}

void write_file(const std::filesystem::path& path, std::string_view content) {
  // Process ids repeat across the hosts of a network folder, so the name is random.
  std::random_device random;
  const std::string draft = fmt::format("{}.{:08x}{:08x}.tmp", path.string(), random(), random());
  const int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0664);
  if (file < 0) fail(errno, "write", path);

  int error = write_all(file, content);
  if (close(file) != 0 && error == 0) error = errno;
  if (error == 0 && std::rename(draft.c_str(), path.c_str()) != 0) error = errno;
  if (error != 0) {
    unlink(draft.c_str());
    fail(error, "write", path);
  }
}

AppendedFile::AppendedFile() : file_(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)) {}

AppendedFile::AppendedFile(const std::filesystem::path& path)
    : file_(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0664)) {
  if (file_ < 0) fail(errno, "write", path);
}

AppendedFile::~AppendedFile() {
  close(file_);
}

std::error_code AppendedFile::append(std::string_view text) const {
  return {write_all(file_, text), std::generic_category()};
}

void AppendedFile::lock() const {
  while (flock(file_, LOCK_EX) != 0 && errno == EINTR) {
  }
}

}  // namespace shapejit
