#include "src/runtime/recorder.hpp"

#include "jit/cache/hash.hpp"
#include "jit/files.hpp"
#include "shapejit/error.hpp"
#include "src/core/values.hpp"

namespace shapejit {

Recorder::Recorder(std::filesystem::path file) : path_(std::move(file)) {
  try {
    if (!path_.empty()) const AppendedFile made(path_);
  } catch (const std::system_error& error) {
    throw InvalidArgument("record", error.what());
  }
}

void Recorder::record(const std::string& line) {
  if (path_.empty()) return;
  const std::uint64_t hash = cache::hash64(line);
  const std::scoped_lock lock(mutex_);
  if (known_.contains(hash)) return;

  // Opened anew each time: a forked child would share the lock, and the file may have been moved.
  const AppendedFile file(path_);
  file.lock();
  const std::uint64_t size = std::filesystem::file_size(path_);
  if (size < read_bytes_) read_bytes_ = 0;
  const std::string news = read_file(path_, read_bytes_);
  for (const std::string_view other : split(news, "\r\n")) known_.insert(cache::hash64(other));
  if (known_.contains(hash)) return;

  const bool line_is_open = !news.empty() && !news.ends_with('\n');
  if (const std::error_code error = file.append((line_is_open ? "\n" : "") + line + '\n')) {
    std::filesystem::resize_file(path_, size);
    throw std::system_error(error, "cannot write " + path_.string());
  }
  known_.insert(hash);
  read_bytes_ = std::filesystem::file_size(path_);
}

}  // namespace shapejit
